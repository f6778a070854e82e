"""The HTML report of `scenegen report`."""

import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import SMALL, assert_command_succeeds, build_run_arguments, extract_archive, make_noise, write_audio
from measured_files import RATE, write_rir_manifest
from processes import build_namespace_prefix, start_job

import scenegen
from scenegen.bank.licenses import classify_commercial_use
from scenegen.sampling.array_and_noise import sample_snr_db
from scenegen.store.reader import Store
from scenegen.viewing import report
from scenegen.viewing.license_summary import format_credits
from scenegen.viewing.report import render_report

MARKUP_NAME = "<img src=x onerror=document.title='run'><script>document.title='run'<\\script>&amp;"
PROBE_SCRIPT = """<script>
addEventListener("load", async () => {
  document.querySelectorAll("details").forEach(part => part.open = true);
  const players = [...document.querySelectorAll("audio")];
  const decoded = players.map(p => Uint8Array.from(atob(p.src.split(",")[1]), c => c.charCodeAt(0)).buffer);
  const sounds = await Promise.all(decoded.map(bytes => new OfflineAudioContext(2, 1, 32000).decodeAudioData(bytes)));
  console.log("FOUND" + JSON.stringify({
    title: document.title,
    width: innerWidth,
    scales: [...document.images].map(image => image.width / image.naturalWidth),
    seconds: sounds.map(sound => sound.duration),
    cells: [...document.querySelectorAll("td")].map(cell => cell.textContent),
    verdicts: [...document.querySelectorAll("h1 + p, h1 + p + p")].map(
      paragraph => [paragraph.textContent, paragraph.getBoundingClientRect().bottom]),
    overflows: document.documentElement.scrollWidth > document.documentElement.clientWidth,
  }) + "END");
});
</script>"""


def html_to_text(page):
    return html.unescape(re.sub("<[^>]*>", " ", page))


@pytest.fixture
def single_gallery_scene(monkeypatch):
    """Limit the gallery to one scene, because drawing takes most of a report's time."""
    monkeypatch.setattr(report, "_GALLERY_LIMITS", (1, 240))


def test_the_report_detects_mirrored_labels(small_store, single_gallery_scene):
    class MirroredStore(Store):
        def get_stored(self, index):
            example = super().get_stored(index)
            return example | {"direction": example["direction"] * [-1, 1]}

    store = scenegen.open_store(small_store)
    assert "The labels agree" in render_report(store, "a")
    assert "disagree" in render_report(MirroredStore(store.storage, store.layout), "a")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_audio(directory / f"sounds/train/knock/{MARKUP_NAME}.wav", np.random.default_rng(0).normal(size=20000) / 8)
    assert_command_succeeds("bank", "build", "--folder", directory / "sounds", "--out", directory / "bank")
    overrides = {"clips.classes": "knock", "interferers": None, "duration_s": 1}
    assert_command_succeeds(
        *build_run_arguments(directory / "bank", directory / "<b>store", 3, recipe="realistic", overrides=overrides)
    )
    assert_command_succeeds("report", directory / "<b>store", "--out", directory / "report.html")
    return directory / "report.html"


def test_markup_in_names_is_escaped(page):
    text = page.read_text()
    assert html.escape(MARKUP_NAME) in text and "<script" not in text and "<b>store" not in text


def test_the_report_references_no_external_resources(page):
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#"]+)', page.read_text())} == {"data:"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_works_in_a_browser(page, tmp_path, width):
    # The Content Security Policy would block the probe. Without it, an unescaped name would change the title.
    (tmp_path / "page.html").write_text(re.sub("<meta http-equiv[^>]*>", "", page.read_text()) + PROBE_SCRIPT)
    # A window cannot be as narrow as a phone, but a frame can. Phones have no scroll bars.
    (frame_path := tmp_path / "frame.html").write_text(
        f'<iframe src="page.html" width="{width}" scrolling="no"></iframe>'
    )
    # An open debugging port keeps the browser running until the probe reports. It has its own network namespace.
    flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --enable-logging=stderr --remote-debugging-port=0"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}/profile", frame_path.as_uri()]
    command = ["timeout", "60", *command]
    with start_job([*build_namespace_prefix("--net", "ip link set lo up"), *command]) as browser:
        line = next(line for line in browser.process.stdout if "FOUND" in line)
    result = json.loads(re.search("FOUND(.*)END", line)[1])
    assert (
        result["title"] == "<b>store"
        and any(MARKUP_NAME in cell for cell in result["cells"])
        and not result["overflows"]
    )
    # At a scale of 0.5, the text in the images has the size that tests/figure_checks.py checks.
    assert result["width"] == width and len(result["scales"]) > 9 and min(result["scales"]) >= 0.5
    (label_text, _), (license_text, bottom) = result["verdicts"]
    assert label_text.startswith("Labels: not enough evidence") and license_text.startswith("Commercial use")
    assert bottom < 600
    assert result["seconds"] == pytest.approx([1, 1, 1], abs=0.1)


@pytest.mark.parametrize(
    ("overrides", "expected_phrases"),
    [
        ({"array": "foa"}, ["agree with the audio", "first-order Ambisonics", "Only DOAs"]),
        (
            {"array": {"baffle": "open", "capsules_m": [[0, 0, 0]]}},
            ["not checked", "1 channel at", "custom microphone array"],
        ),
        (
            {"array": {"baffle": "open", "capsules_m": [[0.05, 0, 0], [0, 0.05, 0], [0, 0, 0.05], [-0.05, 0, 0]]}},
            ["agree with"],
        ),
        ({"sources.count": 0}, ["not enough evidence", "0 events", "No clip is used"]),
        (
            {"noise.snr_db": -20, "sources.count": 1, "scenes": 6, "clips.classes": "bell"},
            ["not enough evidence", "without any event"],
        ),
    ],
)
def test_a_recipe_is_reported_without_a_store(bank, tmp_path, single_gallery_scene, overrides, expected_phrases):
    options = [f"--set={key}={json.dumps(value)}" for key, value in (SMALL | {"scenes": 64} | overrides).items()]
    assert_command_succeeds("report", "sourcebank", "--bank", bank, "--out", tmp_path / "a.html", *options)
    text = html_to_text((tmp_path / "a.html").read_text())
    assert "This is a recipe" in text and [phrase for phrase in expected_phrases if phrase not in text] == []


@pytest.mark.filterwarnings("ignore")
def test_the_report_describes_measured_rooms(bank, tmp_path, single_gallery_scene):
    manifest_path = write_rir_manifest(tmp_path, ["hall"], [(azimuth, 0) for azimuth in range(-170, 180, 30)])
    overrides = {"array": "foa", "sample_rate": RATE, "room.measured": {"files": str(manifest_path), "split": "none"}}
    page = render_report(scenegen.simulate("realistic", bank, overrides=overrides | {"scenes": 40}), "a")
    assert all(text in page for text in ("from measured RIRs", "geometry unknown", "Commercial use: unknown"))
    assert "agree with the audio" in page


@pytest.mark.parametrize(("rare_license", "answer"), [("CC0", "yes"), ("CC BY-NC 4.0", "no"), ("ask me", "unknown")])
def test_counts_include_scenes_outside_the_sample(tmp_path, monkeypatch, single_gallery_scene, rare_license, answer):
    """Only the last scene has a bell, and the report's sample of one scene misses it."""
    rows = [
        ("knock", "CC BY 4.0", "Knocks (A. Author); take 1"),
        ("bell", rare_license, "Bells"),
        ("door", "CC BY-NC", "Unused"),
    ]
    for name, _, _ in rows:
        write_audio(tmp_path / f"{name}.wav", make_noise(name))
    lines = [f"{name}.wav,{name},train,{license_name},{credit}" for name, license_name, credit in rows]
    (tmp_path / "clips.csv").write_text("\n".join(["path,class,split,license,attribution", *lines]))
    assert_command_succeeds("bank", "build", "--manifest", tmp_path / "clips.csv", "--out", tmp_path / "bank")
    overrides = SMALL | {"sources.count": 1, "clips.classes": ["knock", "bell"], "sources.by_class.bell.weight": 0.03}
    data = scenegen.simulate("sourcebank", tmp_path / "bank", overrides=overrides, fields="class_id")
    bell_index = next(index for index in range(999) if data[index]["class_id"][0] == data.class_names.index("bell"))
    assert_command_succeeds(
        *build_run_arguments(
            tmp_path / "bank", tmp_path / "store", bell_index + 1, recipe="sourcebank", overrides=overrides
        )
    )
    monkeypatch.setattr(report, "_STATISTICS_LIMITS", (1, 7200))
    assert bell_index > 0
    for text in (
        html_to_text(render_report(dataset, "a")) for dataset in (scenegen.open_store(tmp_path / "store"), data)
    ):
        assert f"Commercial use: {answer}." in text and "a sample of 1 of" in text
        assert "Knocks (A. Author) " in text and "Bells" in text and "Unused" not in text and "manifest" not in text
    text = html_to_text(render_report(scenegen.open_store(tmp_path / "store"), "a"))
    assert (
        re.search(rf"bell\s+1\s+knock\s+{bell_index}\s", text) and "bell" not in re.search("any event:[^.]*", text)[0]
    )


@pytest.mark.parametrize(
    ("answer", "license_names"),
    [
        ("yes", ["CC0 1.0", "CC BY-SA 3.0", "Own"]),
        ("no", ["CC BY-NC 3.0", "CC BY-ND 4.0", "Sampling+ 1.0", "Restricted (academic use only)", "Non-commercial"]),
        ("unknown", ["unknown", "unconfirmed", "", "CC BY 4.0, but ask"]),
    ],
)
def test_licenses_are_classified_by_commercial_use(answer, license_names):
    assert {classify_commercial_use(license_name) for license_name in license_names} == {answer}


def test_every_author_is_listed_unless_the_license_waives_attribution():
    rows = [
        {"corpus": "fsd50k", "source_id": str(index), "uses": 1, "license": "CC BY 4.0" if index else "CC0 1.0"}
        | {"attribution": f"A corpus; take {index} by <i>author {index}</i>"}
        for index in range(300)
    ]
    text = html_to_text(format_credits(rows, is_store=True))
    assert [row["attribution"] in text for row in rows] == [False] + [True] * 299


def test_the_summary_is_computed_from_the_sampled_scenes(bank, single_gallery_scene):
    overrides = {"scenes": 3, "duration_s": 0.5, "sources.count": 1, "room.rt60_s": [0.2, 0.9], "interferers": None}
    data = scenegen.simulate("realistic", bank, overrides=overrides, fields=["rt60_s", "class_id"])
    low, median, high = sorted(example["rt60_s"] for example in data)
    class_names = [data.class_names[index] for index in sorted({example["class_id"][0] for example in data})]
    text = html_to_text(render_report(data, "a"))
    assert f"RT60 of {low:.2f} to {high:.2f} s (median {median:.2f} s)" in text
    assert f"with events: {', '.join(class_names)}." in text


def test_an_unfinished_store_gets_a_notice(small_store, single_gallery_scene):
    store = scenegen.open_store(small_store)
    text = html_to_text(render_report(Store(store.storage, replace(store.layout, published_count=9)), "a"))
    assert f"Unfinished: {len(store)} scenes are planned" in text and "This covers all 9 scenes" in text


def test_interferer_clips_are_listed_for_a_format_2_store(tmp_path):
    store = scenegen.open_store(extract_archive("released/format-2.tar.gz", tmp_path) / "store")
    assert re.search(r"an interferer\s+not stored", html_to_text(render_report(store, "a")))


def test_the_plotted_snr_matches_the_rendered_audio(bank):
    overrides = {"stems": True, "sources.timing": None, "clips.classes": "water_tap", "duration_s": 1}
    data = scenegen.simulate("sourcebank", bank, overrides=overrides, fields=["stems", "noise", "activity"])
    for index, example in enumerate(data[:5]):
        active_mixture = example["stems"].sum(axis=0)[:, example["activity"].any(axis=0).repeat(4800)]
        assert 20 * np.log10(active_mixture.std() / example["noise"].std()) == pytest.approx(
            sample_snr_db(data.recipe, index), abs=0.7
        )
