"""PoNG: Pathways of Normalized Group Convolution (Małkiński and Mańdziuk 2025)."""
