"""Downloading and extracting corpora, from a mock server on loopback."""

import hashlib
import shutil
import subprocess
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import corpus_trees as trees
import numpy as np
import pytest
import yaml
from helpers import (
    assert_command_fails,
    assert_command_succeeds,
    read_clip_rows,
    read_directory_contents,
    run_cli,
    write_audio,
)

from scenegen.bank import download
from scenegen.bank.archives import extract_archive
from scenegen.support.errors import ScenegenError


class MockCorpusHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if server.queued_errors or not self.headers["User-Agent"].startswith("scenegen/"):
            status, headers = server.queued_errors.pop(0) if server.queued_errors else (403, {})
            self.send_response(status)
            for name, value in {"Content-Length": "0", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            return
        content = (server.directory / self.path[1:]).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.supports_ranges else 0
        server.start_offsets.append(start)
        self.send_response(416 if start >= len(content) else 206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.disconnect_offset][: server.max_bytes_per_request])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS_S", ())
    monkeypatch.setattr(download.time, "sleep", (delays_s := []).append)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), MockCorpusHandler) as server:
        server.directory, server.supports_ranges, server.queued_errors = tmp_path / "served", True, []
        server.disconnect_offset = server.max_bytes_per_request = None
        server.start_offsets, server.delays_s = [], delays_s
        server.directory.mkdir()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def source_corpus(tmp_path):
    root = trees.write_fsd50k(tmp_path / "original", dev={1: "Knock", 2: "Chime"})
    write_audio(root / "FSD50K.dev_audio/1.wav", np.random.default_rng(0).uniform(-1, 1, 200_000))
    return root


@pytest.fixture
def served_archive(server, source_corpus):
    shutil.make_archive(server.directory / "FSD50K.all", "zip", source_corpus)


def prepare_download_arguments(server):
    """Write a catalog of the files that `server` currently has, and return the command that downloads them."""
    files = [
        {
            "name": path.name,
            "url": f"http://127.0.0.1:{server.server_port}/{path.name}",
            "checksum": f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}",
        }
        for path in server.directory.iterdir()
    ]
    catalog_path = server.directory.with_name("urls.yaml")
    catalog_path.write_text(
        yaml.dump({"fsd50k": {"title": "FSD50K", "gigabytes": 0.001, "license": "CC BY", "files": files}})
    )
    return ["bank", "download", "--urls", catalog_path, "--corpora", server.directory.with_name("corpora")]


@pytest.mark.skipif(not shutil.which("zip"), reason="needs Info-ZIP to create a multipart archive")
@pytest.mark.parametrize("options", [[], ["-fz"]], ids=["plain", "zip64"])
def test_multipart_archives_are_extracted_to_a_usable_corpus(server, source_corpus, tmp_path, options):
    for directory in source_corpus.iterdir():
        split_options = ["-s", "64k"] if "audio" in directory.name else []
        subprocess.run(
            ["zip", "-qr", *options, *split_options, server.directory / f"{directory.name}.zip", directory.name],
            cwd=source_corpus,
            check=True,
        )
    assert (server.directory / "FSD50K.dev_audio.z05").exists()
    assert_command_succeeds(*prepare_download_arguments(server), "--yes")
    assert read_directory_contents(tmp_path / "corpora/fsd50k") == read_directory_contents(source_corpus)
    assert_command_succeeds("bank", "build", "--corpora", tmp_path / "corpora", "--out", tmp_path / "bank")
    assert len(read_clip_rows(tmp_path / "bank")) == 2


def test_download_requires_confirmation(server, served_archive):
    result = run_cli(*prepare_download_arguments(server))
    assert "about 1 MB. License: CC BY" in result.out and "--yes" in result.err and not server.start_offsets


def test_downloaded_corpus_is_not_downloaded_again(server, served_archive):
    assert_command_succeeds(*prepare_download_arguments(server), "--yes")
    assert "already" in assert_command_succeeds(*prepare_download_arguments(server)).out


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_interrupted_download_resumes(server, source_corpus, served_archive, tmp_path, supports_ranges):
    server.disconnect_offset, server.supports_ranges = 200_000, supports_ranges
    assert "Run the same command again to resume" in assert_command_fails(*prepare_download_arguments(server), "--yes")
    assert "is not extracted" in assert_command_fails(
        "bank", "build", "--corpora", tmp_path / "corpora", "--out", tmp_path / "bank"
    )
    server.disconnect_offset = None
    assert_command_succeeds(*prepare_download_arguments(server), "--yes")
    assert (server.start_offsets[-1] > 100_000) == supports_ranges
    assert read_directory_contents(tmp_path / "corpora/fsd50k") == read_directory_contents(source_corpus)


def test_download_waits_for_the_delay_that_the_server_requests(server, served_archive):
    server.queued_errors = [
        (429, {"Retry-After": "30"}),
        (503, {"Retry-After": "7"}),
        (429, {"X-RateLimit-Reset": str(round(time.time() + 500))}),
    ]
    assert "rate-limited; retrying in" in assert_command_succeeds(*prepare_download_arguments(server), "--yes").err
    assert server.delays_s == pytest.approx([30, 7, 500], abs=5)


def test_download_retries_without_delay_while_it_makes_progress(server, source_corpus, served_archive, tmp_path):
    server.max_bytes_per_request = 70_000
    assert_command_succeeds(*prepare_download_arguments(server), "--yes")
    assert len(server.start_offsets) > 5 and not server.delays_s
    assert read_directory_contents(tmp_path / "corpora/fsd50k") == read_directory_contents(source_corpus)


def test_existing_archive_with_a_different_checksum_is_preserved(server, served_archive, tmp_path):
    (tmp_path / "corpora").mkdir()
    (tmp_path / "corpora/FSD50K.all.zip").write_text("another version")
    assert "move or delete it" in assert_command_fails(*prepare_download_arguments(server), "--yes")
    assert (tmp_path / "corpora/FSD50K.all.zip").read_text() == "another version"


def test_download_with_a_wrong_checksum_is_rejected(server, served_archive, tmp_path):
    arguments = prepare_download_arguments(server)
    (server.directory / "FSD50K.all.zip").write_bytes(b"<html>Please log in</html>")
    assert "FSD50K.all.zip does not have the expected checksum" in assert_command_fails(*arguments, "--yes")
    assert not read_directory_contents(tmp_path / "corpora")


@pytest.mark.parametrize("member", ["../escaped", "a/../../escaped", "{root}/escaped", "..\\escaped"])
def test_member_outside_the_output_directory_is_rejected(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(member.format(root=tmp_path), "x")
    with pytest.raises(ScenegenError, match="would be written outside"):
        extract_archive([tmp_path / "a.zip"], tmp_path / "output")
    assert list(read_directory_contents(tmp_path)) == ["a.zip"]


def test_symbolic_link_in_an_archive_is_not_created(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(link, "..")
    extract_archive([tmp_path / "a.zip"], tmp_path / "output")
    assert not (tmp_path / "output/link").is_symlink()


def test_builtin_catalog_lists_the_four_corpora():
    catalog = download.read_download_catalog(None)
    assert {name: len(corpus.files) for name, corpus in catalog.items()} == {
        "vctk": 1,
        "musdb18hq": 1,
        "fsd50k": 11,
        "fsdkaggle2018": 4,
    }
