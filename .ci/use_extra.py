"""Runs the README's examples on an installed cukern, and then uses the extra that is named."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import cukern

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))


def run_examples(page: str, without: str) -> None:
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if without not in code:
            exec(code, {})


def compile_for_cards() -> None:
    runpy.run_path(str(ROOT / ".ci/compile_through_cupy.py"), run_name="__main__")


def decode() -> None:
    from safetensors.numpy import save_file
    from vae_reference import assert_decoded, checkpoint, decode

    from cukern.vae import VaeDecoder

    rng = np.random.default_rng(0)
    save_file(tensors := checkpoint(rng, depth=1), "vae.safetensors")
    z, decoder = rng.normal(size=(1, 4, 3, 5)), VaeDecoder.from_pretrained("vae.safetensors")
    assert_decoded(decoder.decode(z), decode(tensors, z), "bfloat16")


def fit_on_workers() -> None:
    from distributed import Client

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with Client(n_workers=2, processes=False, **local):
        run_examples("docs/large-data.md", without="dask_cuda")


def annotate() -> None:
    import anndata
    from programs_reference import named, planted_counts

    anndata.settings.allow_write_nullable_strings = True  # pandas 3 makes names of that type.
    anndata.AnnData(named(planted_counts(np.random.default_rng(0), 40, 36))).write_h5ad("in.h5ad")
    adata = anndata.read_h5ad("in.h5ad")
    cukern.GpuGenePrograms(3, n_restarts=10, random_state=0).fit(adata).annotate(adata)
    adata.write_h5ad("out.h5ad")
    assert anndata.read_h5ad("out.h5ad").obsm["X_programs"].shape == (40, 3)


def plot() -> None:
    counts = np.random.default_rng(0).poisson(3, (40, 36))
    model = cukern.GpuGenePrograms(2, n_restarts=5, density_threshold=2, tol=0.01).fit(counts)
    model.plot().savefig("programs.png")
    model.survey(counts, [2, 3], holdout=0.2).plot().figure.savefig("ranks.png")
    cukern.cluster.survey_clusters(counts, [2, 3]).plot().figure.savefig("clusters.png")


def demo() -> None:
    subprocess.run([sys.executable, "-m", "cukern", "demo"], check=True)


USES = {
    "cu12": compile_for_cards,
    "cu13": compile_for_cards,
    "vae": decode,
    "dask": fit_on_workers,
    "anndata": annotate,
    "plot": plot,
    "demo": demo,
}

if __name__ == "__main__":
    assert Path(cukern.__file__).is_relative_to(sys.prefix), "This is not the installed cukern."
    run_examples("README.md", without="pipe.vae")
    for extra in sys.argv[1:]:
        USES[extra]()
