"""PoNG in unfused torch layers: the reference for the tuned implementation."""

import re
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import nn


class Pathway(nn.Module):
    def __init__(self, inputs, depth, groups, arity, tcn):
        super().__init__()
        self.depth, self.groups, self.arity, self.tcn = depth, groups, arity, tcn
        for i in range(depth):
            self.add_module(f"conv{i}", nn.Conv1d(inputs // groups * arity, 32, 7, padding=3))
            self.add_module(f"bn{i}", nn.BatchNorm1d(32))

    def forward(self, x):
        for i in range(self.depth):
            total = 0
            for members in combinations(x.chunk(self.groups, dim=1), self.arity):
                y = getattr(self, f"conv{i}")(torch.cat(members, dim=1))
                if self.tcn:
                    y = (y - y.mean(1, keepdim=True)) / (y.var(1, keepdim=True) + 1e-12).sqrt()
                total = total + y
            x = getattr(self, f"bn{i}")(total.relu())
        return x


class Block(nn.ModuleDict):
    def __init__(self, inputs, depth, groups, pairs, pathways, tcn):
        paths = {
            "p1": nn.Conv1d(inputs, 32, 1, bias=False),
            "p2": Pathway(inputs, depth, 1, 1, False),
            "p3": Pathway(inputs, depth, groups, 1, tcn),
            "p4": Pathway(inputs, depth, pairs, 2, tcn),
        }
        super().__init__({name: path for name, path in paths.items() if name[1] in pathways})

    def forward(self, x):
        return sum(path(x) for path in self.values())


class ReferencePoNG(nn.Module):
    def __init__(self, panels=4, pathways="1234", tcn=True):
        super().__init__()
        groups = 2 if panels == 4 else 3
        self.block0 = Block(panels, 1, groups, groups, pathways, tcn)
        self.block1, self.block2 = (Block(32, 2, 8, 4, pathways, tcn) for _ in range(2))
        self.hidden = nn.Linear(512, 512)
        self.bn = nn.BatchNorm1d(512)
        self.project = nn.Linear(512, 128)
        self.target = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1))

    def embed_candidates(self, context, candidates):
        x = torch.stack([torch.cat([context, candidate[:, None]], dim=1) for candidate in candidates.unbind(1)], dim=1)
        x = F.avg_pool1d(self.block0(x.flatten(0, 1)), 10, 8, 1)
        x = F.avg_pool1d(self.block1(x), 6, 4, 1)
        x = F.adaptive_avg_pool1d(self.block2(x), 16).flatten(1)
        return self.project(self.bn(self.hidden(x).relu())).unflatten(0, candidates.shape[:2])

    def forward(self, context, candidates):
        return self.target(self.embed_candidates(context, candidates)).squeeze(-1)


def convert_weight_key(name):
    """Convert a weight key of this model, or of the authors' reference files, to its key in `reasoners.pong`."""
    name = re.sub(r"^(reasoner|output)\.", "", name)
    return re.sub(r"(\.p\d)\.(conv|bn)(\d)", r"\1.\3.\2", name)


class EncoderBlock(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.conv0, self.bn0 = nn.Conv2d(inputs, 32, 7, 2, 3), nn.BatchNorm2d(32)
        self.conv1, self.bn1 = nn.Conv2d(32, 32, 7, 2, 3), nn.BatchNorm2d(32)
        self.skip = nn.Conv2d(inputs, 32, 1, bias=False)

    def forward(self, x):
        pooled = F.max_pool2d(F.max_pool2d(x, 3, 2, 1), 3, 2, 1)
        return self.bn1(self.conv1(self.bn0(self.conv0(x).relu())).relu()) + self.skip(pooled)


class ReferencePixelPoNG(ReferencePoNG):
    def __init__(self, rows=3, columns=3):
        super().__init__(rows * columns)
        self.rows, self.columns = rows, columns
        layers = {
            "block0": EncoderBlock(1),
            "block1": EncoderBlock(32),
            "spatial": nn.Linear(25, 25),
            "ff_in": nn.Linear(800, 1600),
            "ff_norm": nn.LayerNorm(1600),
            "ff_out": nn.Linear(1600, 800),
            "position": nn.Linear(rows + columns, 25),
        }
        self.encoder = nn.ModuleDict(layers)

    def embed_candidates(self, context, candidates):
        layers = self.encoder
        context_count = context.shape[1]
        like = self.hidden.weight
        panels = torch.cat([context, candidates], dim=1).to(like) / 255
        x = layers.block1(layers.block0(panels.flatten(0, 1)[:, None]))
        x = layers.spatial(x.flatten(2)).relu().flatten(1)
        x = (x + layers.ff_out(layers.ff_norm(layers.ff_in(x).relu()))).unflatten(0, panels.shape[:2])
        cell = torch.arange(panels.shape[1]).clamp(max=context_count)
        one_hot = torch.cat([F.one_hot(cell // self.columns), F.one_hot(cell % self.columns)], dim=1)
        x = torch.cat([x, layers.position(one_hot.to(like)).expand(len(x), -1, -1)], dim=-1)
        return super().embed_candidates(x[:, :context_count], x[:, context_count:])
