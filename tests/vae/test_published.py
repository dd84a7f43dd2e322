"""Published weights, which are downloaded from Hugging Face."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from sklearn.datasets import load_sample_image

from cukern.vae import VaeDecoder, VaeEncoder, from_uint8, to_uint8

MODEL = "stabilityai/sd-vae-ft-mse"


@pytest.fixture(scope="module", autouse=True)
def download():
    try:
        for name in ("config.json", "diffusion_pytorch_model.safetensors"):
            hf_hub_download(MODEL, name)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{MODEL} could not be downloaded: {error}")


def psnr(result, expected):
    return 10 * np.log10(255**2 / np.square(result - expected.astype(float)).mean())


@pytest.mark.parametrize(
    ("crop", "decibels"),
    [
        pytest.param(np.s_[120:136, 280:304], 17.5, id="petals"),
        pytest.param(np.s_[:424], 30.4, id="whole", marks=pytest.mark.gpu),
    ],
)
def test_a_photograph_comes_back(crop, decibels):
    """The figures are those of diffusers in float32. The model does poorly on tiny images."""
    photograph = load_sample_image("flower.jpg")[crop]
    encoder, decoder = (
        half.from_pretrained(MODEL, local_files_only=True) for half in (VaeEncoder, VaeDecoder)
    )
    latents = encoder.encode(from_uint8(photograph))
    result = decoder.decode(decoder.denormalize(encoder.normalize(latents.mean)))
    assert psnr(to_uint8(result), photograph) == pytest.approx(decibels, abs=0.2)


def test_the_latents_are_those_of_diffusers():
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")
    from diffusers_reference import assert_encodes_as_well

    vae = diffusers.AutoencoderKL.from_pretrained(MODEL, local_files_only=True)
    vae.decoder = None
    image = from_uint8(torch.tensor(load_sample_image("china.jpg")[None, 200:224, 200:216]))
    assert_encodes_as_well(vae.requires_grad_(False), image, torch.bfloat16)
