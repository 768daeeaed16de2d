import shutil

import onnx

from tracksense.analysis.card_writer import replace_card
from tracksense.analysis.model_file import load_model
from tracksense.locks.model_card import LockModelCard
from tracksense.resources import DEMO_LOCKS_MODEL


def test_replacing_a_card_in_place_keeps_the_graph_and_a_valid_checksum(tmp_path):
    path = shutil.copyfile(DEMO_LOCKS_MODEL, tmp_path / "model.onnx")
    _, card, _ = load_model(path, LockModelCard)
    for trained_on in (["é" * 20_000], []):
        replace_card(path, card.model_copy(update={"trained_on": trained_on}), path)
        assert load_model(path, LockModelCard)[1].trained_on == trained_on
    assert onnx.load(path).graph == onnx.load(DEMO_LOCKS_MODEL).graph
    assert len(onnx.load(path).metadata_props) == 2
