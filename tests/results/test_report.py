"""Every evaluation through the real workflow, and its report in a real browser."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import pytest
import records
import tiny
import yaml
from database import Records, answer, conversation
from playwright.sync_api import sync_playwright
from project import CHECKOUT, DIPEDIT, EXPERIMENT, Project

from benchmarks import plain
from factflow.evaluation.catalogue import EVALUATIONS
from factflow.results.query import query
from factflow.results.report import write_report
from factflow.results.summary import leaderboard
from factflow.storage.store import DATABASE, REPORT

HTML = "</script><img src=x onerror=alert(1)><!-- $style"
LABEL = '<a href="https://example.invalid">dip</a>'


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("everything"))
    subjects = [*(row[2] for row in tiny.ROWS[:5]), HTML]
    facts = [records.counterfact(number, subject=subject) for number, subject in enumerate(subjects)]
    (project.folder / "cf.json").write_text(json.dumps(facts))
    (project.folder / "knowedit.json").write_text(json.dumps([records.knowedit()]))
    records.write_references(project.folder / "references")
    (project.folder / "sst2.jsonl").write_text(
        "\n".join(json.dumps({"sentence": each, "label": 1}) for each in subjects)
    )
    common = EXPERIMENT | {"editors": [DIPEDIT | {"label": LABEL}], "evaluations": list(EVALUATIONS)}
    common |= {"abilities": {"tasks": [{"name": "sst2", "path": "sst2.jsonl"}], "items": 4}}
    sequence = {"datasets": [{"path": "cf.json", "references": "references"}]}
    project.experiments = [
        common | sequence | {"name": "in sequence"},
        common | sequence | {"name": "in steps", "evaluations": ["recall"], "evaluate_at": [3, 6]},
        common | {"name": "one by one", "protocol": "independent", "datasets": ["knowedit.json"]},
    ]
    project.configure({"experiments": project.experiments})
    project.run_here()
    return project


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a report. At the test's end, it must have caused no error, dialog or request."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url.partition("#")[0].endswith(REPORT) or trouble.append(request.url))

    def visit(results):
        page.goto((results / REPORT).as_uri())
        return drawn(page)

    yield visit
    page.close()
    assert trouble == []


def drawn(page):
    page.wait_for_selector(".chart:not(.js-plotly-plot)", state="detached")
    return page


def test_every_measure_is_there_under_both_protocols(finished):
    def measures(experiment):
        query = "SELECT measure FROM intervals WHERE experiment = ? AND editor = ? AND isfinite(value + low + high)"
        return {measure for (measure,) in finished.sql(query, experiment, LABEL)}

    both = {
        "score",
        "perplexity",
        "immediate_success",
        "retain",
        "free_generation",
        "fluency",
        "sst2",
        "paraphrase_ace",
    }
    assert measures("in sequence") >= both | {"consistency"}
    assert measures("one by one") >= both | {"portability", "free_portability"}
    assert finished.sql("SELECT DISTINCT consistency, reason FROM text_measures WHERE experiment = 'one by one'") == [
        (None, "only CounterFact's records name reference texts")
    ]
    assert finished.sql("SELECT DISTINCT n FROM abilities") == [(4,)]


def test_replies_and_immediate_success_are_of_the_model_as_it_stood(finished):
    [(run_id,)] = finished.sql("SELECT run_id FROM entries WHERE experiment = 'in sequence' AND editor = ?", LABEL)
    model = finished.edited_model(LABEL, 6, "in sequence")
    replies = finished.sql("SELECT prompt, target, text FROM answers WHERE run_id = ?", run_id)
    assert len(replies) == 18
    assert all(text == plain.reply(model, prompt, target) for prompt, target, text in replies)

    gaps = finished.sql(
        "SELECT edits, position, abs(probes.logprob - immediate.logprob) < 1e-3 FROM probes JOIN immediate "
        "USING (run_id, position) JOIN entries USING (run_id, edits) "
        "WHERE experiment = 'in steps' AND kind = 'edit' AND role = 'new'"
    )
    assert len(gaps) == 9
    assert all(same == (position > edits - 3) for edits, position, same in gaps)


def test_a_changed_input_reruns_only_the_evaluation_that_reads_it(finished, tmp_path):
    project = finished.copy(tmp_path / "copy")
    (project.folder / "sst2.jsonl").write_text(json.dumps({"sentence": "Dull.", "label": 0}))
    (project.folder / "references/tfidf_vocab.json").write_text(json.dumps({"port": 0}))
    project.configure({"experiments": finished.experiments[:1]})
    outcome = project.run_here()
    assert outcome.steps() == ["database", "evaluate", "evaluate"]
    assert outcome.evaluated() == ["abilities", "abilities", "text", "text"]
    (project.results / REPORT).unlink()
    assert project.run_here().steps() == ["database"]
    assert (project.results / REPORT).exists()


def test_the_queries_in_the_docs_run(finished):
    queries = re.findall(r"```sql\n(.*?)```", (CHECKOUT / "docs/database.md").read_text(), re.DOTALL)
    assert len(queries) >= 4
    assert all(finished.sql(query.replace("editor = 'dipedit'", "editor <> 'unedited'")) for query in queries)


OLDEST_CLIENT = """
import json, sys, duckdb

database = duckdb.connect(sys.argv[1], read_only=True)
names = [name for (name,) in database.execute("SHOW TABLES").fetchall()]
tables = {name: database.execute(f"FROM {name}").fetchall() for name in names}
print(json.dumps([duckdb.__version__, tables], default=float))
"""


def test_every_view_reads_the_same_in_the_oldest_client_that_the_docs_name(finished):
    if not (oldest := CHECKOUT / ".venv/oldest-duckdb").is_dir():
        pytest.skip("needs the old DuckDB that `make test` installs")

    def read(python, **environment):
        command = [python, "-c", OLDEST_CLIENT, finished.results / DATABASE]
        version, tables = json.loads(subprocess.check_output(command, env=os.environ | environment))
        return version, {name: len(rows) for name, rows in tables.items()}, tables["leaderboard"]

    version, sizes, leaders = read(oldest / "python", PYTHONPATH=str(oldest))
    assert f"DuckDB {version}" in (CHECKOUT / "docs/database.md").read_text()
    assert (sizes, [pytest.approx(row) for row in leaders]) == read(sys.executable)[1:]
    assert sizes["differences"] > 0


def test_runs_are_paired_by_their_facts_and_probes_and_not_by_the_files_name(finished, tmp_path):
    project = finished.copy(tmp_path / "copy")
    facts = json.loads((project.folder / "cf.json").read_text())
    (project.folder / "same.json").write_text(json.dumps(facts[:3]))
    facts[0]["paraphrase_prompts"][0] = "The bridge is near"
    (project.folder / "other.json").write_text(json.dumps(facts))
    datasets = {"same": {"name": "renamed", "path": "same.json"}, "other": {"name": "cf", "path": "other.json"}}
    common = EXPERIMENT | {"editors": [], "edits": 3}
    project.configure({"experiments": [common | {"name": name, "datasets": [each]} for name, each in datasets.items()]})
    project.run_here()
    query = "SELECT DISTINCT other_experiment FROM differences WHERE experiment = 'in steps' AND edits = 3 ORDER BY 1"
    assert project.sql(query) == [("in steps",), ("same",)]


@pytest.mark.slow
def test_back_and_reload_keep_the_readers_place_and_choices(finished, visit):
    page = visit(finished.results)

    def place():
        page.wait_for_timeout(300)  # for the scrolling to rest
        chosen = (page.input_value(each) for each in ("header select", "#facts input", "#facts select"))
        return page.inner_text("h1"), *chosen, page.locator("details[open]").count(), page.evaluate("scrollY")

    first = place()
    page.select_option("header select", label="in steps: base on cf")
    page.click("nav a:text('Facts')")
    page.fill("#facts input", "Tin")
    page.select_option("#facts select", LABEL)
    page.click("#facts summary")
    page.mouse.wheel(0, -170)
    chosen = place()
    assert chosen[:5] == ("in steps", "in steps: base on cf", "Tin", LABEL, 1)
    assert chosen[5] > 0

    page.click("nav a:text('Facts')")
    assert place()[5] != chosen[5]
    page.mouse.wheel(0, -170)
    chosen = place()

    page.reload()
    assert place() == chosen
    page.click("nav a:text('Overview')")
    assert place()[:5] == chosen[:5] and place() != chosen
    page.go_back()
    assert place() == chosen
    page.goto("about:blank")
    page.go_back()
    assert place() == chosen
    page.go_back()
    page.go_back()
    assert place() == first


def test_an_editor_that_training_did_not_improve_is_marked(tmp_path, visit):
    made = Records(file=tmp_path / DATABASE)
    made.database.execute("""UPDATE runs SET training = '{"untrained": true}' WHERE run_id = 'run'""")
    made.pair("edit", -1, -2)
    made.resample()
    made.database.close()
    write_report(tmp_path)
    assert visit(tmp_path).locator("#leaderboard tbody th").all_text_contents() == ["unedited", "editeduntrained"]
    *_, unedited, edited, _, explanation = leaderboard(tmp_path, ["trial"]).splitlines()
    assert ("UNTRAINED" in unedited, "UNTRAINED" in edited, "no step of training" in explanation) == (False, True, True)


def test_charts_are_drawn_with_their_meaning_and_their_sql(finished, visit):
    page = visit(finished.results)
    shown = [option.partition(":")[0] for option in page.locator("header option").all_text_contents()]
    assert shown == ["in sequence", "in steps", "one by one"]
    for name in ("retention", "reliability", "abilities", "cost", "bases", "importances"):
        assert page.locator(f"#{name} .chart .point, #{name} .chart .js-line").count() > 0, name
    assert not page.is_visible(".alarm")
    assert "evaluate_at" in page.inner_text("#curves .missing")
    for figure in page.locator("figure").all():
        assert len(figure.locator(".meaning").inner_text()) > 20
        assert query(finished.results, figure.locator("pre").text_content())[0][:3] == [
            "experiment",
            "model",
            "dataset",
        ]

    [(score,)] = finished.sql("SELECT score FROM leaderboard WHERE experiment = 'in sequence' AND editor = ?", LABEL)
    assert (
        page.locator("#leaderboard tbody tr", has_text=LABEL)
        .locator("td")
        .first.inner_text()
        .startswith(f"{score:.1f}")
    )
    page.select_option("header select", label="in steps: base on cf")
    assert drawn(page).locator("#curves .chart .point").count() == 5 * 2 * 2  # measures, editors, points
    assert "Add abilities" in page.inner_text("#abilities")


def test_the_reports_differences_are_those_of_the_view(finished):
    figures = yaml.safe_load((CHECKOUT / "workflow/report/figures.yaml").read_text())["figures"]
    where = "WHERE experiment = 'in sequence' AND measure = 'perplexity'"
    [shown] = finished.sql(f"SELECT value, low, high FROM ({figures['differences']['sql']}) {where}")
    where += " AND editor = 'unedited' AND other_experiment = experiment"
    assert finished.sql(f"SELECT difference, low, high FROM differences {where}") == [shown]


def test_html_in_a_fact_or_a_label_is_shown_as_text(finished, visit):
    page = visit(finished.results)
    page.fill("#facts input", "ONERROR lies")
    assert page.locator("#facts [data-name=Prompt]").all_inner_texts() == [f"{HTML} lies near"]
    page.locator("#abilities .chart").hover()
    page.wait_for_selector("#abilities .hoverlayer .legend")
    assert LABEL in page.text_content("#abilities .hoverlayer")
    assert page.locator("main img, main a").count() == 0


def test_nothing_overflows_a_phone(finished, visit):
    page = visit(finished.results)
    page.set_viewport_size({"width": 375, "height": 700})
    page.reload()
    assert drawn(page).evaluate("document.documentElement.scrollWidth") == 375


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Ten thousand facts, of which every hundredth failed, on a model that has collapsed."""
    folder = tmp_path_factory.mktemp("large")
    made = Records("exact_match", edits=10_000, file=folder / DATABASE)
    for run, said, loss in (("base", "grey", 3), ("run", "red", math.inf)):
        rows = [
            answer("edit", "new", right=n % 100 > 0, position=n, fact_id=n, prompt=f"Tower {n} is", top_token=said)
            for n in range(1, 10_001)
        ]
        made.record("probes", [row | {"target": "red"} for row in rows], run)
        made.record("passages", [{"passage": 0, "tokens": 1, "logprob": -loss}], run)
    made.resample()
    made.database.close()
    write_report(folder)
    return folder


def test_ten_thousand_facts_are_searched_with_failures_first_and_a_page_at_a_time(large, visit):
    page = visit(large)
    rows = page.locator("#facts tbody tr")
    assert page.inner_text("#facts [role=status]") == "100 of 10,000 failed"
    assert rows.first.locator("td").all_inner_texts() == [
        "failed",
        "edited",
        "100",
        "Tower 100 is",
        "red",
        "grey…",
        "red…",
    ]
    assert rows.count() == rows.locator(".bad").count() == 25
    page.click("#facts button")
    assert rows.count() == 50
    page.fill("#facts input", "tower 9999")
    assert rows.locator("[data-name=Prompt]").all_inner_texts() == ["Tower 9999 is"]


def test_a_collapse_is_marked_in_the_report_and_the_terminal(large, visit):
    page = visit(large)
    assert page.is_visible(".alarm")
    marked = page.locator("#leaderboard tbody tr", has_text="collapsed")
    assert marked.locator("th").all_text_contents() == ["editedcollapsed"]
    *_, unedited, edited, _, explanation = leaderboard(large, ["trial"]).splitlines()
    assert ("COLLAPSED" in unedited, "COLLAPSED" in edited) == (False, True)
    assert "five times" in explanation


def test_figures_that_are_huge_or_not_numbers_do_not_break_the_report(tmp_path, visit):
    made = Records(file=tmp_path / DATABASE)
    for seed, run in enumerate(["again", "once more"], start=1):
        made.add_run(run, "edited", seed)
    for run, logprob in (("base", -3.0), ("run", math.nan), ("again", -700.0), ("once more", -600.0)):
        for position in (1, 2):
            made.pair("edit", logprob, -1, run=run, position=position)
        made.record("passages", [{"passage": 0, "tokens": 1, "logprob": logprob}], run)
    made.resample()
    made.database.close()
    write_report(tmp_path)
    page = visit(tmp_path)
    perplexities = [cell.split("\n")[0] for cell in page.locator("#leaderboard td:last-child").all_inner_texts()]
    assert perplexities == ["20.1", "NaN", "1.0e+304", "3.8e+260"]
    assert page.locator("#seeds tbody th").all_text_contents() == ["editedcollapsed"]
    assert page.locator("#differences tbody tr", has_text="collapsed").count() == 2


@pytest.fixture(scope="module")
def one_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    made = conversation(folder / DATABASE)
    failed = {
        "position": 1,
        "kind": "lower_case",
        "made": True,
        "prompt": "long " * 30,
        "target": "85 km",
        "says": False,
    }
    made.record("conversations", [failed | {"probe": 100 + n, "text": f"no{'o' * 60} {n}"} for n in range(40)])
    made.database.close()
    write_report(folder)
    return folder


def test_one_models_report_opens_with_the_verdict_and_its_rows_can_be_filtered(one_model, visit):
    page = visit(one_model)
    assert [each.get_attribute("id") for each in page.locator("figure").all()][:4] == [
        "verdict",
        "failures",
        "changes",
        "leaks",
    ]
    assert page.locator("#verdict li").first.inner_text() == "1 of 2 facts hold as typed (0 before)."
    assert page.locator("#failures [data-name=Row]").all_inner_texts()[:2] == ["line 3", "line 2"]
    page.select_option("#failures select", "reworded")
    assert page.locator("#failures [data-name=Prompt]").all_inner_texts() == ["What is the R5's range?"]
    assert page.inner_text("#failures [role=status]") == "1 of 42"
    page.fill("#changes input", "RED")
    cells = page.locator("#changes tbody td").all_inner_texts()
    assert cells[2:] == ["Is the R5 <b>red</b>?", "Yes. Bright red.", "Just choose reset and wait a while."]


def test_a_comparison_of_editors_has_no_verdict():
    made = conversation()
    assert made.all("SELECT run_id FROM sole_runs") == [("run",)]
    made.add_run("another", "rival")
    assert made.all("SELECT run_id FROM sole_runs") == []


LOWEST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => (part / 255) ** 2.2)
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (node) => {
    const colour = node ? getComputedStyle(node).backgroundColor : "rgb(255, 255, 255)";
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const texts = [...document.querySelectorAll("h1, h2, h3, p, li, td, th, a, input, select, button, .badge")];
  const pairs = texts.filter((node) => node.checkVisibility())
    .map((node) => [getComputedStyle(node).color, behind(node)].map(light));
  const contrasts = pairs.map((pair) => Math.max(...pair) / Math.min(...pair));
  return [Math.min(...contrasts), light(behind(document.querySelector("figure")))];
}"""


@pytest.mark.parametrize(
    ("media", "scheme", "is_dark"), [("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)]
)
def test_the_verdict_can_be_read_on_a_phone_in_the_dark_and_on_paper(one_model, visit, media, scheme, is_dark):
    page = visit(one_model)
    width = 375 if media == "screen" else 700
    page.emulate_media(media=media, color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 700})
    contrast, background = page.evaluate(LOWEST_CONTRAST)
    assert contrast > 4.5
    assert (background < 0.5) == is_dark
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.is_visible("nav") == (media == "screen")


def test_paper_gets_the_rows_that_the_screen_keeps_for_later(one_model, visit):
    page = visit(one_model)
    page.evaluate(
        "addEventListener('beforeprint', () => { window.printed = failures.querySelector('tbody').rows.length })"
    )
    page.pdf()
    assert (page.evaluate("printed"), page.locator("#failures tbody tr").count()) == (42, 25)
