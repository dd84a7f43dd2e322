"""Every layout of a checkpoint gives the same decoder, and every broken one is named."""

import hashlib
import json
import pickle
import re
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from dense_reference import assert_same_bits, normal
from huggingface_hub import constants
from safetensors.numpy import save_file
from vae_reference import as_ldm, assert_decoded, checkpoint, decode, renamed

from cukern.vae import VaeDecoder

WEIGHTS = "diffusion_pytorch_model.safetensors"
OPTIONS = {"dtype": "float32", "norm_num_groups": 4}
OLD_ATTENTION = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}


def with_keys(tensors, rename):
    return {rename(key): tensor for key, tensor in tensors.items()}


def as_mlx(tensors):
    tensors = with_keys(tensors, lambda key: key.replace("to_out.0", "to_out"))
    return {
        key: np.moveaxis(each, 1, -1) if each.ndim == 4 else each for key, each in tensors.items()
    }


LAYOUTS = {
    "diffusers": lambda tensors: tensors,
    "old diffusers": lambda tensors: with_keys(tensors, lambda key: renamed(key, OLD_ATTENTION)),
    "ldm": as_ldm,
    "bfl": lambda tensors: with_keys(
        as_ldm(tensors), lambda key: key.replace("post_", "decoder.post_")
    ),
    "whole model": lambda tensors: (
        with_keys(as_ldm(tensors), "first_stage_model.{}".format)
        | {
            "model.diffusion_model.conv_in.weight": np.ones(3),
            "text.decoder.layers.0.bias": np.ones(3),
        }
    ),
    "comfyui": lambda tensors: with_keys(as_ldm(tensors), "vae.{}".format),
    "bare": lambda tensors: with_keys(tensors, lambda key: key.removeprefix("decoder.")),
    "bare ldm": lambda tensors: with_keys(
        as_ldm(tensors), lambda key: key.removeprefix("decoder.")
    ),
    "mlx": as_mlx,
}


@pytest.fixture
def tensors(rng):
    ignored = {
        "encoder.conv_in.weight": np.ones((8, 3, 3, 3), np.float32),
        "quant_conv.bias": np.ones(64, np.float32),
        "bn.num_batches_tracked": np.array(7),
    }
    return checkpoint(rng, 32, (8, 12, 16), depth=2) | ignored


@pytest.fixture
def latents(rng):
    return normal(rng, (1, 128, 1, 2))


def save(tensors, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({key: tensor.copy(order="C") for key, tensor in tensors.items()}, path)
    return path


def assert_is_the_decoder(decoder, tensors, latents):
    expected = VaeDecoder.from_state_dict(tensors, **OPTIONS)
    images = (each.decode(each.denormalize(latents)) for each in (decoder, expected))
    assert_same_bits(*images)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_bits(tensors, latents, tmp_path, layout):
    stored = LAYOUTS[layout](tensors)
    assert_is_the_decoder(VaeDecoder.from_state_dict(stored, **OPTIONS), tensors, latents)
    path = save(stored, tmp_path / "ae.safetensors")
    assert_is_the_decoder(VaeDecoder.from_pretrained(path, **OPTIONS), tensors, latents)


@pytest.mark.parametrize("stored", ["float64", "float16", "bfloat16", "mixed"])
def test_a_file_may_hold_any_floats(tensors, rng, tmp_path, stored):
    mixed = {"weight": "bfloat16", "bias": "float32"}
    tensors = {
        key: tensor.astype(mixed.get(key.split(".")[-1], "f4") if stored == "mixed" else stored)
        for key, tensor in tensors.items()
    }
    decoder = VaeDecoder.from_pretrained(save(tensors, tmp_path / "ae.safetensors"), **OPTIONS)
    z = normal(rng, (1, 32, 2, 3))
    assert_decoded(decoder.decode(z), decode(tensors, z, groups=4), "float32")


@pytest.mark.parametrize(
    ("file", "path", "subfolder"),
    [
        (WEIGHTS, "", None),
        (WEIGHTS, WEIGHTS, None),
        (f"vae/{WEIGHTS}", "", None),
        (f"other/{WEIGHTS}", "", "other"),
        ("vae/diffusion_pytorch_model.fp16.safetensors", "", "vae"),
    ],
)
def test_a_folder_brings_its_config(tensors, latents, tmp_path, file, path, subfolder):
    config = {"_class_name": "AutoencoderKLFlux2", "norm_num_groups": 4, "a_later_option": 1}
    save(tensors, tmp_path / file).with_name("config.json").write_text(json.dumps(config))
    decoder = VaeDecoder.from_pretrained(str(tmp_path / path), subfolder=subfolder, dtype="float32")
    assert_is_the_decoder(decoder, tensors, latents)


SD3 = {"_class_name": "AutoencoderKL", "scaling_factor": 1.5305, "shift_factor": 0.0609}


def denormalized_one(decoder):
    return decoder.denormalize(np.ones((16, 1, 1))).item(0)


@pytest.mark.parametrize("layout", ["diffusers", "whole model"])
@pytest.mark.parametrize("name", ["diffusion_pytorch_model.fp32.safetensors", "my.safetensors"])
def test_a_file_of_any_name_brings_the_config_beside_it(rng, tmp_path, layout, name):
    path = save(LAYOUTS[layout](checkpoint(rng, 16, (8,), depth=1)), tmp_path / name)
    path.with_name("config.json").write_text(json.dumps(SD3))
    assert denormalized_one(VaeDecoder.from_pretrained(path, **OPTIONS)) == pytest.approx(
        0.71428, 1e-5
    )


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        (None, {}),
        (None, {"scaling_factor": 0.3611}),
        ({"_class_name": "FluxTransformer2DModel", "out_channels": 64, "patch_size": 1}, {}),
        ({"model_type": "clip", "act_fn": "gelu"}, {}),
    ],
)
def test_sixteen_channels_do_not_say_which_model_it_is(rng, tmp_path, stored, given):
    path = save(checkpoint(rng, 16, (8,), depth=1), tmp_path / "ae.safetensors")
    if stored:
        path.with_name("config.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=r"0\.3611 and shift_factor=0\.1159 for FLUX.*for SD3"):
        denormalized_one(VaeDecoder.from_pretrained(path, **OPTIONS, **given))
    for shift, expected in (0.5, 1.0), (None, 0.5):
        decoder = VaeDecoder.from_pretrained(path, **OPTIONS, scaling_factor=2, shift_factor=shift)
        assert denormalized_one(decoder) == expected


@pytest.mark.parametrize("variant", [None, "fp16", "ema"])
def test_the_shards_that_diffusers_saves_are_read(make_vae, latents, tmp_path, variant):
    vae = make_vae()
    vae.save_pretrained(tmp_path / "vae", max_shard_size="1MB", variant=variant)
    first, *others = sorted(tmp_path.rglob("*.safetensors"))
    assert others
    load = partial(VaeDecoder.from_pretrained, tmp_path, variant=variant, dtype="float32")
    assert_is_the_decoder(load(), {k: v.numpy() for k, v in vae.state_dict().items()}, latents)
    first.unlink()
    with pytest.raises(FileNotFoundError, match=f"shard {first.name}, which is missing"):
        load()


def test_an_index_cannot_name_a_file_outside_its_folder(tensors, tmp_path):
    save(tensors, tmp_path / "private.safetensors")
    (tmp_path / "vae").mkdir()
    index = {"weight_map": {"a": "../private.safetensors"}}
    (tmp_path / "vae" / f"{WEIGHTS}.index.json").write_text(json.dumps(index))
    with pytest.raises(ValueError, match="files in its own folder"):
        VaeDecoder.from_pretrained(tmp_path)


def test_a_variant_or_a_revision_is_never_passed_over(tensors, tmp_path):
    path = save(tensors, tmp_path / WEIGHTS)
    with pytest.raises(FileNotFoundError, match=r"no diffusion_pytorch_model\.fp16\.safetensors"):
        VaeDecoder.from_pretrained(tmp_path, variant="fp16")
    for source, name in (path, "variant"), (path, "revision"), (tmp_path, "revision"):
        with pytest.raises(ValueError, match=f"{name} must be None"):
            VaeDecoder.from_pretrained(source, **{name: "other"})


def test_a_repository_is_read_through_the_hubs_cache(tensors, latents, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--owner--model", "1" * 40
    save(tensors, repository / "snapshots" / commit / "vae" / WEIGHTS)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert_is_the_decoder(VaeDecoder.from_pretrained("owner/model", **OPTIONS), tensors, latents)
    with pytest.raises(FileNotFoundError, match=r"owner/other is not a folder, .* downloaded"):
        VaeDecoder.from_pretrained("owner/other")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve a folder on this machine as Hugging Face serves owner/model."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / "hub" / re.sub("^/owner/model/resolve/(main/|1{40}/)?", "", path))

        def end_headers(self):
            (tmp_path / "authorization").write_text(self.headers.get("Authorization", ""))
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
            if not Path(self.translate_path(self.path)).exists():
                self.send_header("X-Error-Code", "EntryNotFound")
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = partial(
            huggingface_hub.hf_hub_download,
            endpoint=f"http://127.0.0.1:{server.server_port}",
        )
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield tmp_path / "hub"
        server.shutdown()


def test_a_repository_has_only_its_vae_downloaded(tensors, latents, tmp_path, hub):
    save(tensors, hub / "vae" / WEIGHTS).with_name("config.json").write_text(
        '{"norm_num_groups": 4}'
    )
    save({"transformer.weight": np.ones(3)}, hub / WEIGHTS)
    assert_is_the_decoder(
        VaeDecoder.from_pretrained("owner/model", dtype="float32"), tensors, latents
    )
    assert [path.parent.name for path in (tmp_path / "cache").rglob(WEIGHTS)] == ["vae"]
    with pytest.raises(FileNotFoundError, match=f"owner/model has no {WEIGHTS} in 'other'"):
        VaeDecoder.from_pretrained("owner/model", subfolder="other")


def test_the_hubs_arguments_reach_it(tensors, latents, tmp_path, hub):
    save(tensors, hub / "v2/vae/diffusion_pytorch_model.ema.safetensors")
    options = {"revision": "v2", "variant": "ema", "cache_dir": tmp_path / "mine", **OPTIONS}
    load = partial(VaeDecoder.from_pretrained, "owner/model", **options)
    with pytest.raises(FileNotFoundError, match="not in Hugging Face's cache"):
        load(local_files_only=True)
    assert_is_the_decoder(load(token="made-up"), tensors, latents)
    assert (hub.parent / "authorization").read_text() == "Bearer made-up"
    shutil.rmtree(hub)
    assert_is_the_decoder(load(local_files_only=True), tensors, latents)
    assert not (tmp_path / "cache").exists()


def test_a_decoder_does_not_follow_changes_to_its_tensors(tensors, latents):
    copies = {key: tensor.copy() for key, tensor in tensors.items()}
    decoder = VaeDecoder.from_state_dict(copies, **OPTIONS)
    for tensor in copies.values():
        tensor[...] = 0
    assert_is_the_decoder(decoder, tensors, latents)


def test_any_missing_tensor_is_named(tensors):
    for key in tensors:
        if key.startswith(("decoder", "post", "bn.running")):
            with pytest.raises(
                ValueError, match=f"lacks the tensor {key.removeprefix('decoder.')}"
            ):
                VaeDecoder.from_state_dict(
                    {k: v for k, v in tensors.items() if k != key}, **OPTIONS
                )


def test_any_misshapen_tensor_is_named_as_the_file_has_it(tensors):
    stored = as_ldm(tensors)
    for key, tensor in stored.items():
        if key.startswith(("decoder", "post", "bn.running")):
            for wrong in (tensor[:-1], tensor[None]):
                # Nothing else says how many channels the image has.
                name = "decoder.conv_out" if "conv_out" in key else re.escape(key)
                with pytest.raises(ValueError, match=f"tensor {name}.* must have"):
                    VaeDecoder.from_state_dict(stored | {key: wrong}, **OPTIONS)


@pytest.mark.parametrize(
    ("gone", "config", "message"),
    [
        ("up_blocks.2.", {}, "up_blocks.2.resnets.0"),
        ("up_blocks.1.resnets.1", {}, "up_blocks.1.resnets.1"),
        ("post_quant_conv", {}, "post_quant_conv.weight"),
        ("attentions", {}, "attentions.0.group_norm"),
        ("resnets.1.norm1", {"layers_per_block": 1}, "resnets.1.norm1"),
    ],
)
def test_a_layer_that_is_wholly_missing_is_named(tensors, gone, config, message):
    left = {key: tensor for key, tensor in tensors.items() if gone not in key}
    with pytest.raises(ValueError, match=f"lacks the tensor .*{message}"):
        VaeDecoder.from_state_dict(left, **OPTIONS, **config)


@pytest.mark.parametrize(
    ("extra", "config", "error", "message"),
    [
        (
            {"decoder.up_blocks.0.attentions.0.to_q.bias": [1]},
            {},
            ValueError,
            "Unknown .*to_q.bias",
        ),
        ({"ema.decoder.conv_in.bias": [1]}, {}, ValueError, "several decoders"),
        ({"decoder.conv_in.bias": np.ones(16, int)}, {}, TypeError, "conv_in.bias must be float"),
        ({}, {"_class_name": "AutoencoderTiny"}, ValueError, "Unknown .* got 'AutoencoderTiny'"),
        ({}, {"act_fn": "relu"}, ValueError, "Unknown architecture: act_fn"),
        ({}, {"norm_num_groups": 8}, ValueError, r"norm_num_groups=8 must divide .*12"),
        ({}, {"scale_factor": 1}, TypeError, "scale_factor is not in a VAE's config"),
        ({}, {"dtype": "float64"}, ValueError, "dtype must be one of"),
    ],
)
def test_what_is_not_this_decoder_is_refused(tensors, extra, config, error, message):
    with pytest.raises(error, match=message):
        VaeDecoder.from_state_dict(tensors | extra, **OPTIONS | config)


@pytest.mark.parametrize("keys", [[], ["blocks.0.attn.weight"], ["decoder.layers.0.weight"]])
def test_another_kind_of_model_is_an_unknown_architecture(keys):
    with pytest.raises(ValueError, match="Unknown architecture"):
        VaeDecoder.from_state_dict(dict.fromkeys(keys, np.ones(3)))


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_file_is_named(tensors, tmp_path, kept):
    path = save(tensors, tmp_path / "ae.safetensors")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"ae\.safetensors is truncated"):
        VaeDecoder.from_pretrained(path)


def test_a_truncated_config_is_named(tensors, tmp_path):
    save(tensors, tmp_path / WEIGHTS).with_name("config.json").write_text('{"act_fn": ')
    with pytest.raises(ValueError, match=r"config\.json is truncated"):
        VaeDecoder.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("vae.ckpt", "vae.ckpt", "is a pickle"),
        ("vae.safetensors", "vae.safetensors", "not a safetensors file"),
        ("diffusion_pytorch_model.bin", "", "a pickle, .* is never loaded"),
        ("vae.ckpt", "missing.safetensors", "names no file"),
    ],
)
def test_a_pickle_is_never_loaded(tmp_path, name, path, message):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        VaeDecoder.from_pretrained(tmp_path / path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match=r"needs safetensors.*pip install safetensors"):
        VaeDecoder.from_pretrained("ae.safetensors")
