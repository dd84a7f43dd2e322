"""The kinds of data that people cluster, as tensors on the GPU. Round blobs flatter k-means."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images
from torch import Tensor


def _generator() -> torch.Generator:
    return torch.Generator("cuda").manual_seed(0)


def _photographs() -> Tensor:
    """Return scikit-learn's two, as (photographs, colors, height, width)."""
    images = [torch.tensor(image) for image in load_sample_images().images]
    return torch.stack(images).cuda().permute(0, 3, 1, 2).float()


def _popular(count: int, n_rows: int, power: int, generator: torch.Generator) -> Tensor:
    """Draw one of `count` things for each row, the first ones far more often than the last."""
    return (count * torch.rand(n_rows, device="cuda", generator=generator) ** power).long()


def patches() -> Tensor:
    """Every 8 x 8 window of the photographs."""
    return F.unfold(_photographs(), 8).transpose(1, 2).flatten(0, 1).contiguous()


def colors() -> Tensor:
    """The pixels of the first photograph, enlarged to 4K. Many are equal."""
    image = F.interpolate(_photographs()[:1], (2160, 3840), mode="bilinear")
    return image.round().flatten(2)[0].T.contiguous()


def embeddings(n_rows: int = 2_000_000, n_features: int = 384) -> Tensor:
    """Unit vectors around 20,000 topics, with a decaying spectrum and a common offset."""
    generator = _generator()

    def randn(*shape: int) -> Tensor:
        return torch.randn(shape, device="cuda", generator=generator)

    rows = randn(20_000, n_features)[_popular(20_000, n_rows, 3, generator)]
    rows.mul_(0.8).add_(randn(n_rows, n_features))
    rows *= torch.arange(1, n_features + 1, device="cuda") ** -0.5
    rotation = torch.linalg.qr(randn(n_features, n_features).cpu()).Q.cuda()
    return F.normalize(rows @ rotation + 0.1 * randn(n_features))


def places() -> Tensor:
    """Coordinates in float64, around 3,000 towns of very unequal size."""
    generator, n_rows = _generator(), 5_000_000
    options = {"device": "cuda", "dtype": torch.float64, "generator": generator}
    towns = 30 + 30 * torch.rand(3000, 2, **options)
    return towns[_popular(3000, n_rows, 4, generator)] + 0.03 * torch.randn(n_rows, 2, **options)


def noise(*, outlier: bool) -> Tensor:
    rows = torch.randn(1_000_000, 64, device="cuda", generator=_generator())
    if outlier:
        rows[len(rows) // 3] = 1e12
    return rows
