"""Settings of the embedding classifier."""

from pydantic import Field

from mmr_dist.core.settings import Settings


class EmbeddingSettings(Settings):
    weights: str | None = Field(
        None, description="A directory with a SigLIP checkpoint's `model.safetensors`. Unset downloads SigLIP 2 base."
    )
    height: int = Field(
        160,
        ge=64,
        le=224,
        multiple_of=16,
        description="Crops are resized to 224 pixels by this height. Time is proportional to it.",
    )
    members: int = Field(8, ge=1, le=50, description="Bags of SVMs.")
