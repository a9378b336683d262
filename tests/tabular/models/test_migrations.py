"""Model states with the keys of formats 1 and 2 load as current states do."""

import zlib

import numpy as np

from mltune.storage.packing import pack, unpack
from tests.support import generate_table
from tests.tabular.models.fitting import fit_model, prepare_model


def test_network_checkpoint_with_old_restart_key_resumes():
    options, context = prepare_model(
        generate_table(100), {"type": "mlp", "hidden": [4], "embedding": "none"}
    )
    model = options.build(context.scorer.task, 0)
    model.advance(context, 2)
    state = unpack(pack(model.to_state(resumable=True)))
    for restart in state["starts"]:
        restart["kept"] = restart.pop("best_weights")
    resumed = options.build(context.scorer.task, 0, state)
    resumed.advance(context, 4)
    model.advance(context, 4)
    np.testing.assert_array_equal(resumed.weights, model.weights)


def test_boosting_state_with_uncompressed_text_loads():
    model, _, context = fit_model(generate_table(100), {"type": "boosting", "trees": 5})
    state = unpack(pack(model.to_state(resumable=False)))
    for segment in state["stretches"]:
        segment["text"] = np.frombuffer(zlib.decompress(segment.pop("deflated")), np.uint8)
    loaded = model.options.build(context.scorer.task, 0, state)
    features = context.fold.validation.features
    np.testing.assert_array_equal(loaded.predict(features), model.predict(features))
