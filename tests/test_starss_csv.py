"""Parsing and formatting the CSV files of STARSS labels, predictions and person boxes."""

import pytest

from scenegen import ScenegenError
from scenegen.dcase.starss.boxes import read_boxes
from scenegen.dcase.starss.events import format_events, read_events
from scenegen.dcase.starss.reader import events_to_labels, labels_to_events

CANONICAL_CSV = "0,1,2,-30,10,150\n1,1,2,-31,10,152\n1,8,0,170,-20,300\n"


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "a.csv"


@pytest.fixture
def real_label_paths(samples):
    paths = sorted(samples.glob("starss22/**/*.csv"))
    assert len(paths) == 5
    return paths


def test_real_label_files_round_trip_through_events(real_label_paths):
    for path in real_label_paths:
        assert format_events(read_events(path)).decode().split() == path.read_text().split()


def test_real_label_files_round_trip_through_label_arrays(real_label_paths):
    for path in real_label_paths:
        events = read_events(path)
        labels = events_to_labels(events, events["frame"].max() + 1)
        rows = format_events(labels_to_events(labels)).decode().split()
        assert sorted(rows) == sorted(set(path.read_text().split()))


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_CSV.replace("\n", "\r\n"),
        "\ufeff" + CANONICAL_CSV.replace(",", ";") + ";;;;;\n",
        "Room 4, second take\n\n" + CANONICAL_CSV.replace(",", "\t").replace("\n", "\n\n"),
        CANONICAL_CSV.replace(",", " "),
        CANONICAL_CSV.replace("-", "−"),
        CANONICAL_CSV.replace(",", ", ").replace("\n", ",\n"),
        "0;1;2;-30,0;10;1,5\n1;1;2;-31;10;1,52\n1;8;0;170;-20;3\n",
        "Labels\n,Frame,Class,Source,Elevation,Azimuth,Distance\n0,0,1,2,10,-30,150\n1,1,1,2,10,-31,152\n2,1,8,0,-20,170,300\n",
    ],
)
def test_csv_dialects_give_the_same_events(csv_path, text):
    csv_path.write_bytes(text.encode())
    assert format_events(read_events(csv_path)).decode() == CANONICAL_CSV


@pytest.mark.parametrize("text", ["3,1,90,45\n", "3,1,0,0,0.5,0.5\n", "3,1,0,0.0,0.7,0.7,1.5\n"])
def test_the_output_formats_of_the_baselines_are_parsed(csv_path, text):
    csv_path.write_text(text)
    assert format_events(read_events(csv_path)).startswith(b"3,1,0,90,45")


@pytest.mark.parametrize(
    "text",
    [
        "3,1,-90,45,150\n",
        "3,1,-90,45,1.5\n",
        "frame,class,x,y,z,Range (m)\n3,1,0,-2,2,1.5\n",
        "Frame;Class;Azimuth (rad);Elevation (rad);Distance (mm)\n3;1;-1,5708;0,7854;1500\n",
    ],
)
def test_alternative_column_layouts_are_converted_to_starss_units(csv_path, text):
    csv_path.write_text(text)
    assert format_events(read_events(csv_path)) == b"3,1,0,-90,45,150\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CANONICAL_CSV + "2,1,2,-30,10\n", "line 4: 5 columns, but line 1 has 6"),
        (CANONICAL_CSV + "2,1,2,left,10,150\n", "line 4: 'left' is not a number"),
        ("0.5,1,2,30,10\n", "line 1: frame, class and source must be integers"),
        ("0,1,2,10,130\n", "line 1: elevation must be"),
        ("t,c,s,e,a\n0,1,2,10,30\n", "line 1: unrecognized header"),
        ("about " + CANONICAL_CSV, "line 1: 'about 0' is not a number"),
        ("0;1;2;-30;10;150\n1;1;2;-30;10;1.210\n", "line 2: distance is in meters"),
        ("frame,class,azimuth,elevation,distance\n0,1,,10,50\n", "line 2: '' is not a number"),
        ("nothing here\n", "has no numeric rows"),
        ("0,13,0,10,0\n", "line 1: class must be from 0 to 12, got 13"),
        ("0,1,40,10,50\n", "may be source, azimuth and elevation, or"),
        ("frame,class,source,azimuth,distance,onscreen\n0,1,1,40,80,1\n", "no elevation column.*DCASE 2025"),
        ("0,1,1,40,80,1\n", "no elevation column.*DCASE 2025"),
        ("frame,class,azimuth,elevation,distance_ft\n0,1,40,10,5\n", "unknown unit in the column 'distance_ft'"),
    ],
)
def test_invalid_labels_raise_an_error_with_the_cause(csv_path, text, message):
    csv_path.write_text(text)
    with pytest.raises(ScenegenError, match=f"a.csv.*{message}"):
        read_events(csv_path)


def test_person_boxes_in_pixels_are_rejected(csv_path):
    csv_path.write_text("frame,left,top,right,bottom\n0,100,50,140,150\n")
    with pytest.raises(ScenegenError, match=r"line 2.*fractions of the image"):
        read_boxes(csv_path, 20)
