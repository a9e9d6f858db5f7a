"""The Python package against a store with an image-text model."""

import ndpipe as package
import pytest
import torch
import transformers
from support.programs import Ndpipe
from support.siglip import siglip_tensors, write_siglip
from support.web import serving
from support.words import start_catalog


def test_every_block_gives_what_transformers_computes(tmp_path, colours):
    ndpipe = Ndpipe(tmp_path / "state", write_siglip(tmp_path / "model", siglip_tensors()))
    start_catalog(ndpipe)
    ndpipe("label", colours)
    ndpipe("teach", "any", *colours.iterdir())
    model = transformers.SiglipModel.from_pretrained(ndpipe.model)
    with serving(ndpipe, colours) as web:
        store = package.Store(web.url, web.token, patience=10)

        def fetch(**options):
            return torch.stack([x for x, _ in package.Dataset(store, shuffle=False, **options)])

        with torch.no_grad():
            theirs = model.vision_model(fetch())
            embedded = model.vision_model.embeddings(fetch())
        for ours, expected in (
            (fetch(after="patch_embed"), embedded),
            (fetch(after="norm"), theirs.last_hidden_state),
            (fetch(after="attn_pool")[:, 0], theirs.pooler_output),
            (fetch(after="whole"), theirs.pooler_output),
        ):
            assert ours.shape == expected.shape
            assert (ours - expected).norm() < 2e-3 * expected.norm()
        assert len(store.get("model/tensors")["blocks"]) == len(store.get("model")["blocks"])
        with pytest.raises(TypeError, match=r"not a SiglipModel.*Dataset\(after="):
            package.offload(model.requires_grad_(False), store)
