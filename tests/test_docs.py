import re
import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from dense_reference import TOLERANCES
from PIL import ExifTags, Image
from programs_reference import named, planted_counts
from safetensors.numpy import load_file, save_file
from vae_reference import assert_decoded, checkpoint, decode, encode

from cukern._runtime.scope import choice
from cukern.vae import LatentDistribution, VaeDecoder

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


def small_checkpoint(folder, monkeypatch):
    """Stand in for the published VAE, for a photograph, and for a sampler's tokens."""
    rng, path = np.random.default_rng(0), folder / "vae.safetensors"
    halves = (checkpoint(rng, 32, (32,) * 4, depth=1, half=half) for half in ("encoder", "decoder"))
    save_file(next(halves) | next(halves), path)
    Image.new("RGB", (17, 9)).save(folder / "photo.jpg")
    config = folder / "missing.json"
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda _, name, **options: config if "config" in name else path,
    )
    return {"tokens": rng.normal(size=(1, 2, 128)), "height": 16, "width": 32}


def small_video_checkpoint(folder, monkeypatch):
    rng = np.random.default_rng(0)
    save_file(video_checkpoint(rng), folder / "vae.safetensors")
    return {"latents": rng.normal(size=(1, 16, 2, 2, 3))}


def video_checkpoint(rng, **options):
    return checkpoint(rng, 16, (8, 8), depth=2, temporal=(True,), **options)


def planted_file(folder, monkeypatch):
    anndata, table = (
        pytest.importorskip("anndata"),
        named(planted_counts(np.random.default_rng(0), 40, 36)),
    )
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(table).write_h5ad(folder / "counts.h5ad")
    return {}


def small_pipeline(folder, monkeypatch):
    torch, diffusers = pytest.importorskip("torch"), pytest.importorskip("diffusers")

    class Pipeline:
        vae = diffusers.AutoencoderKL(block_out_channels=(32,)).requires_grad_(False)

        def __call__(self, prompt):
            return SimpleNamespace(images=self.vae.decode(torch.randn(1, 4, 8, 8)).sample)

    return {"pipe": Pipeline()}


def workers_in_this_process(folder, monkeypatch):
    dask_array, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    dask_array.to_npy_stack("rows", dask_array.random.default_rng(0).random((300, 4), chunks=150))
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    cluster = partial(distributed.LocalCluster, n_workers=2, processes=False, **local)
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=cluster))
    return {"__name__": "__main__"}


#: What a snippet that has these words takes the reader to have.
GIVEN = {
    "from_pretrained": small_checkpoint,
    "iter_frames": small_video_checkpoint,
    "read_h5ad": planted_file,
    "pipe.vae": small_pipeline,
    "dask_cuda": workers_in_this_process,
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_runs_to_its_end(name, tmp_path, monkeypatch):
    code, names = SNIPPETS[name], {}
    monkeypatch.chdir(tmp_path)
    for module in {"torch", "dask.array"} & set(re.findall(r"import ([\w.]+)", code)):
        pytest.importorskip(module)
    for words, give in GIVEN.items():
        names |= give(tmp_path, monkeypatch) if words in code else {}
    exec(code, names)


def test_no_python_hides_from_that_test_under_another_name():
    fences = {kind for page in PAGES for kind in re.findall(r"^```(.+)", page.read_text(), re.M)}
    assert fences <= {"python", "sh", "text"}


def test_the_decoder_example_keeps_each_dtypes_accuracy(capsys):
    example = runpy.run_path(str(ROOT / "examples/decoder_block.py"))
    example["main"](example["array_library"]() if choice()[0] == "cuda" else np)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == ["float32", "float16", "bfloat16"]
    assert all(0 < float(row[-1]) < TOLERANCES[row[0]] for row in rows)


def test_the_topics_example_separates_two_vocabularies(capsys, tmp_path, rng):
    vocabularies = [[stem + letter for letter in "abcdefghijkl"] for stem in ("cat", "dog")]
    passages = (" ".join(rng.choice(words, 30)) for words in vocabularies for _ in range(20))
    (tmp_path / "text").write_text("\n\n".join(passages))
    main = runpy.run_path(str(ROOT / "examples/topics.py"))["main"]
    main([tmp_path / "text"])
    topics = [line.split()[2:5] for line in capsys.readouterr().out.splitlines()]
    assert {frozenset(word[:3] for word in topic) for topic in topics} == {
        frozenset(["cat"]),
        frozenset(["dog"]),
    }


def test_the_programs_example_finds_the_rank_and_each_programs_genes(capsys, tmp_path, monkeypatch):
    planted_file(tmp_path, monkeypatch)
    main = runpy.run_path(str(ROOT / "examples/gene_programs.py"))["main"]
    options = "--ranks", "2", "3", "5", "--restarts", "4", "--output", str(tmp_path / "new")
    main([str(tmp_path / "counts.h5ad"), *options])
    lines = (line.split()[1:5] for line in capsys.readouterr().out.splitlines())
    owners = [{int(gene.removeprefix("gene")) % 6 for gene in genes} for genes in lines]
    assert sorted(map(tuple, owners)) == [(0,), (1,), (2,)]
    saved = pytest.importorskip("anndata").read_h5ad(tmp_path / "new/programs.h5ad")
    assert saved.obsm["X_programs"].shape == (40, 3)
    assert len(list(tmp_path.glob("new/*.png"))) == 2


def test_the_index_example_finds_every_neighbor_once_it_probes_every_list(capsys, tmp_path, rng):
    np.save(path := tmp_path / "vectors.npy", rng.normal(size=(300, 6)).astype(np.float32))
    main = runpy.run_path(str(ROOT / "examples/vector_index.py"))["main"]
    main([str(path), "--lists", "8", "--queries", "10"])
    recalls = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert 0.3 < recalls[0] < recalls[1] <= recalls[2] == 1


def test_the_normals_example_gives_a_tilted_plane_the_color_of_its_normal(tmp_path, rng):
    points = rng.uniform(-1, 1, (20_000, 2)) @ [[0.8, 0, -0.6], [0, 1, 0]]
    np.save(tmp_path / "plane.npy", points)
    main = runpy.run_path(str(ROOT / "examples/surface_normals.py"))["main"]
    main([str(tmp_path / "plane.npy"), "--output", str(tmp_path / "normals.png")])
    middle = np.asarray(Image.open(tmp_path / "normals.png"))[400:500, 400:500]
    assert (middle.mean(axis=(0, 1)) - 30) / 210 == pytest.approx([0.6, 0, 0.8], abs=0.05)


def room_scores(capsys, *options):
    """Return the percentage of each class that the example gets right, and the classes' sizes."""
    pytest.importorskip("torch")
    runpy.run_path(str(ROOT / "examples/segment_room.py"))["main"](list(options))
    lines = re.findall(r"(\w+): ([\d.]+)% of (\d+)", capsys.readouterr().out.replace(",", ""))
    assert [name for name, *_ in lines] == ["floor", "wall", "rest"]
    return np.array([figures for _, *figures in lines], float).T


def test_the_room_example_halves_the_errors_of_a_guess_on_a_coarse_grid(capsys):
    scores, sizes = room_scores(capsys, "--voxel-size", "0.3", "--steps", "25", "--width", "4")
    assert np.dot(1 - scores / 100, sizes) < (sizes.sum() - sizes.max()) / 2


@pytest.mark.gpu
def test_the_room_example_learns_each_class(capsys):
    assert room_scores(capsys)[0].min() > 90


def test_the_latents_example_saves_the_decoded_images_side_by_side(tmp_path, rng):
    tensors, latents = checkpoint(rng, 4, (32,) * 4, depth=1), rng.normal(size=(2, 4, 2, 3))
    save_file(tensors, tmp_path / "vae.safetensors")
    np.save(tmp_path / "latents.npy", latents)
    model, stored, output = (
        str(tmp_path / name) for name in ("vae.safetensors", "latents.npy", "a.png")
    )
    main = runpy.run_path(str(ROOT / "examples/decode_latents.py"))["main"]
    main([model, stored, "--scaling-factor", "0.5", "--output", output])
    expected = np.hstack(decode(tensors, 2 * latents).clip(-1, 1).transpose(0, 2, 3, 1))
    assert np.abs(np.asarray(Image.open(output)) / 127.5 - 1 - expected).mean() < 0.02
    main([model, "--size", "16", "8", "--seamless", "--output", output])
    assert Image.open(output).size == (8, 16)


def test_the_clip_example_saves_each_frame(tmp_path, monkeypatch):
    np.save(tmp_path / "latents.npy", small_video_checkpoint(tmp_path, monkeypatch)["latents"])
    arguments = [str(tmp_path / name) for name in ("vae.safetensors", "latents.npy", "frames")]
    main = runpy.run_path(str(ROOT / "examples/decode_clip.py"))["main"]
    main(arguments)
    z = VaeDecoder.from_pretrained(arguments[0]).denormalize(np.load(arguments[1]))
    expected = decode(load_file(arguments[0]), z)[0].transpose(1, 2, 3, 0)
    frames = np.stack([Image.open(path) for path in sorted(tmp_path.glob("frames/*"))])
    assert np.abs(frames / 127.5 - 1 - expected).mean() < 0.02
    with pytest.raises(SystemExit):
        main(arguments)


@pytest.mark.parametrize("is_video", [False, True])
def test_the_cache_example_encodes_images_as_a_viewer_shows_them(tmp_path, rng, is_video):
    tensors = (
        video_checkpoint(rng, half="encoder")
        if is_video
        else checkpoint(rng, 4, (32, 32), depth=1, half="encoder")
    )
    save_file(tensors, tmp_path / "vae.safetensors")
    (folder := tmp_path / "images" / "inner").mkdir(parents=True)
    gray = rng.integers(256, size=(8, 12), dtype=np.uint8)
    gray[0] = 255
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.fromarray(gray).convert("RGB").save(folder / "plain.png")
    Image.fromarray(gray).convert("P").save(folder / "plain.BMP")
    Image.fromarray(gray.astype(np.uint16) * 257).save(folder / "deep.png")
    Image.fromarray(np.rot90(gray)).save(folder / "turned.png", exif=turned)
    opacity = np.where(gray == 255, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([gray & opacity, opacity])).save(folder / "transparent.png")
    (folder / "._plain.png").write_bytes(b"not an image")

    main = runpy.run_path(str(ROOT / "examples/cache_latents.py"))["main"]
    paths = (str(tmp_path / name) for name in ("vae.safetensors", "images", "cache"))
    main([*paths, "--size", "8", "12", "--batch", "2"])
    image = np.broadcast_to(gray / 127.5 - 1, (1, 3, *[1] * is_video, 8, 12))
    cached = [LatentDistribution(**np.load(path)) for path in tmp_path.glob("cache/inner/*.npz")]
    assert len(cached) == 5
    for latents in cached:
        assert_decoded(latents.mean, encode(tensors, image)[0], "bfloat16")
