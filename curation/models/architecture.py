"""The shape of a SigLIP model, and the open_clip configuration that has it."""

import math
from dataclasses import dataclass
from typing import Any

NORM_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class Tower:
    width: int
    depth: int
    heads: int
    mlp_width: int

    @property
    def mlp_ratio(self) -> float:
        # The libraries truncate width * ratio; the half keeps So400m's 4304 from becoming 4303.
        return (self.mlp_width + 0.5) / self.width


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vision: Tower
    text: Tower
    image_size: int
    patch_size: int
    vocabulary: int
    context_length: int
    backbone: str | None = None
    """A timm model in place of the image transformer. Of `vision`, only the width then counts: the embeddings'."""

    @property
    def grid(self) -> int:
        """Learned positions along each side."""
        return self.image_size // self.patch_size

    @property
    def patches(self) -> int:
        return self.grid**2

    def open_clip_config(self) -> dict[str, Any]:
        return {
            "embed_dim": self.vision.width,
            "init_logit_scale": math.log(10),
            "init_logit_bias": -10.0,
            "vision_cfg": {"image_size": self.image_size} | self._timm_config(),
            "text_cfg": {
                "context_length": self.context_length,
                "vocab_size": self.vocabulary,
                "width": self.text.width,
                "layers": self.text.depth,
                "heads": self.text.heads,
                "mlp_ratio": self.text.mlp_ratio,
                "no_causal_mask": True,
                "pool_type": "last",
                "proj_bias": True,
                "norm_kwargs": {"eps": NORM_EPSILON},
                "act_kwargs": {"approximate": "tanh"},
            },
        }

    def _timm_config(self) -> dict[str, Any]:
        if self.backbone:
            return {"timm_model_name": self.backbone, "timm_pool": "avg", "timm_proj": ""}
        return {
            "timm_model_name": "vit_base_patch16_siglip_224",
            "timm_pool": "map",
            "timm_proj": "none",
            "timm_model_kwargs": {
                "img_size": self.image_size,
                "patch_size": self.patch_size,
                "embed_dim": self.vision.width,
                "depth": self.vision.depth,
                "num_heads": self.vision.heads,
                "mlp_ratio": self.vision.mlp_ratio,
                "act_layer": "gelu_tanh",
            },
        }
