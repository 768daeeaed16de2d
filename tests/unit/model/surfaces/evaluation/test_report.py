from html.parser import HTMLParser

from support.surface_results import SURFACE_NAMES, create_run
from tracksense_model.surfaces.evaluation.evaluate import Evaluation, ScoredRun
from tracksense_model.surfaces.evaluation.metrics import score_run
from tracksense_model.surfaces.evaluation.report import render_report


def test_report_is_self_contained_and_escapes_names(tmp_path):
    run = create_run(tmp_path)
    evaluation = Evaluation(
        title="<i>title</i>",
        model_id="m",
        track="<i>track</i>",
        surfaces=SURFACE_NAMES,
        runs=[ScoredRun("<i>run</i>", run, (1, 2, 3), score_run((1, 2, 3), run.result))],
        training_run_names=[],
        unlabeled_count=0,
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(render_report(evaluation))
    assert not {"script", "i", "link"} & {tag for tag, _ in tags}
    assert {SURFACE_NAMES[2], "<i>run</i>", "<i>title</i>"} <= set(texts)
    assert any("track <i>track</i>" in text for text in texts)
    assert [dict(attributes)["src"][:11] for tag, attributes in tags if tag == "img"] == ["data:image/"] * 2
