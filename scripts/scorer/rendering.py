"""Ray-cast scenes of ellipsoids: objects under changes of view and lighting, and heads under changes of expression."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

RENDER_SIDE = 112
FRONT_LIGHT = (0.3, 0.5, 1.0)


class Ellipsoid(NamedTuple):
    centre: np.ndarray  # [3]: x is right, y is up, z points at the camera
    radii: np.ndarray  # [3]
    colour: np.ndarray  # [3], from 0 to 1


def render_scene(
    parts: list[Ellipsoid],
    background: np.ndarray,
    view: tuple[float, float] = (0, 0),
    light: tuple[float, ...] = FRONT_LIGHT,
    ambient: float = 0.35,
) -> Image.Image:
    """Return an orthographic, diffusely lit image. `view` is the azimuth and the elevation in degrees."""
    to_scene = Rotation.from_euler("yx", view, degrees=True).as_matrix()
    x, y = np.meshgrid(np.linspace(-1, 1, RENDER_SIDE), np.linspace(1, -1, RENDER_SIDE))
    origins = np.stack([x, y, np.full_like(x, 4)], axis=-1) @ to_scene
    light_direction = np.array(light) / np.linalg.norm(light) @ to_scene
    depth, pixels = np.full_like(x, np.inf), background * (1 - 0.15 * y[..., None])
    for centre, radii, colour in parts:
        origin, direction = (origins - centre) / radii, -to_scene[2] / radii
        quadratic, linear = direction @ direction, origin @ direction
        discriminant = linear**2 - quadratic * (np.square(origin).sum(-1) - 1)
        distance = (-linear - np.sqrt(discriminant.clip(0))) / quadratic
        visible = (discriminant > 0) & (distance < depth)
        normals = (origin[visible] + distance[visible, None] * direction) / radii
        diffuse = (normals @ light_direction / np.linalg.norm(normals, axis=-1)).clip(0)
        pixels[visible] = colour * (ambient + (1.1 - ambient) * diffuse[:, None])
        depth[visible] = distance[visible]
    return Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8))


def mirror_part(part: Ellipsoid) -> list[Ellipsoid]:
    return [part, part._replace(centre=part.centre * (-1, 1, 1))]


def sample_object(rng: np.random.Generator) -> list[Ellipsoid]:
    """Return a bilaterally symmetric object: a body, and pairs of smaller parts on its surface."""
    colour, body_radii = rng.uniform(0.1, 1, 3), rng.uniform((0.2, 0.2, 0.35), (0.45, 0.55, 0.7))
    parts = [Ellipsoid(np.zeros(3), body_radii, colour)]
    for _ in range(rng.integers(2, 6)):
        direction = rng.normal(size=3) * (rng.random() < 0.6, 1, 1)
        radii = rng.permutation([rng.uniform(0.12, 0.35), *rng.uniform(0.05, 0.18, 2)])
        part_colour = colour if rng.random() < 0.5 else rng.random(3)
        parts += mirror_part(Ellipsoid(body_radii * direction / np.linalg.norm(direction), radii, part_colour))
    return parts


def perturb_object(parts: list[Ellipsoid], rng: np.random.Generator) -> list[Ellipsoid]:
    """Return another instance of the same category: other proportions, and a similar colour."""
    scale, tint = rng.uniform(0.82, 1.15, 3), rng.normal(0, 0.1, 3)
    return [Ellipsoid(centre * scale, radii * scale, (colour + tint).clip(0, 1)) for centre, radii, colour in parts]


def build_head(identity: int, smile: float = 0, mouth_opening: float = 0, eye_opening: float = 1) -> list[Ellipsoid]:
    """Return a head whose proportions and colours depend on the seed `identity` alone."""
    rng = np.random.default_rng(identity)
    skin, hair = np.array([1, 0.78, 0.65]) * rng.uniform(0.5, 1), np.array([0.5, 0.35, 0.2]) * rng.random()
    radii = rng.uniform((0.48, 0.66, 0.5), (0.62, 0.8, 0.6))
    eye_x, eye_y, mouth_y, nose_length = rng.uniform((0.18, 0.05, -0.45, 0.1), (0.27, 0.17, -0.33, 0.18))

    def attach_part(x: float, y: float, size: tuple[float, ...], colour: np.ndarray) -> Ellipsoid:
        z = radii[2] * np.sqrt(1 - (x / radii[0]) ** 2 - (y / radii[1]) ** 2)
        return Ellipsoid(np.array([x, y, z]), np.array(size), colour)

    mouth_size = (0.06, 0.025 + 0.07 * mouth_opening, 0.03)
    return [
        Ellipsoid(np.zeros(3), radii, skin),
        Ellipsoid(np.array([0, rng.uniform(0.15, 0.3), -0.1]), radii * rng.uniform((1, 0.8, 1), (1.2, 0.95, 1)), hair),
        Ellipsoid(np.array([0, -1.1, -0.1]), np.array([0.9, 0.4, 0.4]), rng.random(3)),
        attach_part(0, -0.1, (0.08, nose_length, 0.14), skin),
        *mirror_part(attach_part(eye_x, eye_y, (0.1, 0.05 * eye_opening, 0.04), np.ones(3))),
        *mirror_part(attach_part(eye_x, eye_y, (0.04, 0.04 * eye_opening, 0.06), hair / 2)),
        *mirror_part(attach_part(eye_x, eye_y + 0.08 + 0.05 * eye_opening, (0.12, 0.02, 0.05), hair)),
        *(
            attach_part(x, mouth_y + 3 * smile * x**2, mouth_size, skin * (0.6, 0.25, 0.3))
            for x in np.linspace(-0.17, 0.17, 7)
        ),
    ]
