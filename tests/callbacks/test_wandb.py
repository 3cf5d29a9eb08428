import gzip
import json
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
import wandb

from afed_callbacks import wandb_settings
from afed_callbacks.wandb_log import WandbLog, log_sweep
from afed_lightning import InputError, Stopped, fit
from afed_lightning.config import WandbConfig
from afed_lightning.runs.folder import RunFolder
from tests.sweeps.offline_wandb import read_offline
from tests.training import StopAfter

TOY = {
    "data.name": "toy",
    "train.rounds": 4,
    "train.batch_size": 64,
    "method.name": "afed_g",
    "method.lam": 0.5,
}


@pytest.fixture(autouse=True)
def _no_key(tmp_path, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


def rounds_of(logged):
    return pd.DataFrame([row for row in logged.history if "seconds" in row])


def test_what_was_logged_is_what_the_run_folder_holds(tmp_path):
    keys = {"out": tmp_path / "run", "method.fairness": "eo", "wandb.tags": ["x" * 99], "latents.plot": "pca"}
    result = fit(TOY, keys, progress=False)
    logged, test = read_offline(result.folder), result.summary["test"]

    assert (logged.run.display_name, logged.run.project, logged.exit_code) == (
        "afed_g lam=0.5 seed=0",
        "afed",
        0,
    )
    assert list(logged.run.tags) == ["afed_g", "lam=0.5", "x" * 64]
    assert logged.config["method"]["lam"] == 0.5
    pd.testing.assert_frame_equal(rounds_of(logged)[list(result.history)], result.history, check_dtype=False)
    assert list(rounds_of(logged)["validation_gap"]) == list(result.history["validation_eo_gap"])
    assert (logged.summary["test_accuracy"], logged.summary["test_gap"]) == (test["accuracy"], test["eo_gap"])
    assert list(logged.table("path_table")["accuracy"]) == list(result.history["validation_accuracy"])
    assert list(logged.table("by_site_table")["gap"]) == [site["eo_gap"] for site in test["by_site"]]
    assert list(logged.table("by_group")["rows"]) == [group["rows"] for group in test["by_group"]]
    assert logged.file("latents").read_bytes() == (result.folder / "latents.png").read_bytes()

    assert not logged.kinds & {"stats", "output", "output_raw"}
    assert not list(result.folder.rglob("wandb-metadata.json"))
    # `wandb sync` reads this file, wherever the folder has moved to.
    (log,) = logged.folder.glob("*.wandb")
    assert str(tmp_path).encode() not in log.read_bytes()
    assert "artifact" not in logged.kinds
    assert logged.run.host == ""
    assert wandb.run is None


def test_a_resumed_run_is_one_whole_run(tmp_path):
    with pytest.raises(Stopped):
        fit(TOY, {"out": tmp_path / "run"}, callbacks=[StopAfter(2)], progress=False)
    assert read_offline(tmp_path / "run").exit_code == 1
    fit({"resume": tmp_path / "run"}, progress=False)
    assert list(rounds_of(read_offline(tmp_path / "run"))["round"]) == [1, 2, 3, 4]


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Table"])
def test_a_failure_never_costs_the_run(tmp_path, monkeypatch, caplog, broken):
    def fail(*args, **kwargs):
        raise RuntimeError("it broke")

    monkeypatch.setattr(broken, fail)
    result = fit(TOY, {"out": tmp_path / "run", "method.name": "fedreg"}, progress=False)
    assert RunFolder(result.folder).finished
    assert caplog.text.count("W&B failed (it broke)") == 1


def test_a_server_that_cannot_be_reached_leaves_an_offline_run(tmp_path, monkeypatch, caplog):
    init = wandb.init

    def offline_only(mode, **options):
        if mode == "online":
            raise wandb.errors.CommError("timed out")
        return init(mode=mode, **options)

    monkeypatch.setattr(wandb, "init", offline_only)
    monkeypatch.setattr(wandb_settings, "has_key", lambda: True)
    result = fit(TOY, {"out": tmp_path / "run", "method.name": "fedreg", "wandb.mode": "online"}, progress=False)
    assert "logged offline" in caplog.text
    assert len(rounds_of(read_offline(result.folder))) == 4


def test_the_final_metrics_are_logged_though_the_tables_cannot_be(tmp_path, monkeypatch):
    def unreachable(log, media):
        raise wandb.errors.CommError("timed out")

    monkeypatch.setattr(wandb_settings, "log_media", unreachable)
    result = fit(TOY, {"out": tmp_path / "run", "method.name": "fedreg"}, progress=False)
    assert read_offline(result.folder).summary["test_accuracy"] == result.summary["test"]["accuracy"]


def test_an_online_folder_resumes_one_run_and_a_sweeps_summary_falls_back_too(tmp_path, monkeypatch):
    init, asked = wandb.init, []

    def offline_only(mode, **options):
        if mode == "online":
            asked.append((options["id"], options["resume"]))
            raise wandb.errors.CommError("timed out")
        return init(mode=mode, **options)

    monkeypatch.setattr(wandb, "init", offline_only)
    fronts = pd.DataFrame({"method": ["a"], "gap": [0.1], "accuracy": [0.8]})
    for _ in range(2):
        log_sweep(WandbConfig(mode="online"), tmp_path, fronts, fronts)
    logged = read_offline(tmp_path)
    assert asked == [(logged.run.run_id, "allow")] * 2
    assert list(logged.table("results")["accuracy"]) == [0.8]


def test_online_without_a_key_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="wandb login"):
        fit(TOY, {"out": tmp_path / "run", "wandb.mode": "online"})
    assert not (tmp_path / "run").exists()


def test_a_key_is_found_where_wandb_keeps_it(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine localhost login me password other\n")
    assert not wandb_settings.has_key()
    (tmp_path / "netrc").write_text("machine api.wandb.ai login me password made-up\n")
    assert wandb_settings.has_key()
    (tmp_path / "netrc").write_text("machine 127.0.0.1:9 login user password made-up\n")
    assert wandb_settings.has_key()
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:10")
    assert not wandb_settings.has_key()
    monkeypatch.setenv("WANDB_API_KEY", "made-up")
    assert wandb_settings.has_key()


def test_a_project_name_that_wandb_would_refuse():
    with pytest.raises(InputError, match=r"wandb\.project"):
        wandb_settings.check_ready(WandbConfig(project="a/b"))


def test_the_callback_can_go_to_another_process():
    assert isinstance(pickle.loads(pickle.dumps(WandbLog())), WandbLog)


def test_the_checks_and_the_commands_import_nothing_heavy():
    light = "afed_callbacks.wandb_log, afed_lightning.cli.sweep, afed_lightning.cli.report, afed_lightning.cli.card"
    code = f"import sys, {light}; print(sorted({{'torch', 'wandb', 'matplotlib', 'pandas'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


class MockServer(BaseHTTPRequestHandler):
    """As much of W&B's server as a run needs. It keeps each run's history by its id, and stores no artifact."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        runs, query, data = self.server.runs, request.get("query", ""), {}
        name = (request.get("variables") or {}).get("name")
        if self.path.endswith("file_stream"):
            lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            runs[self.path.split("/")[-2]] += lines
        elif "upsertBucket" in query:
            runs.setdefault(name, [])
            project = {"name": "afed", "entity": {"name": "me"}}
            data = {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        elif "RunResumeStatus" in query and runs.get(name):
            counts = {f"{kind}LineCount": len(runs[name]) for kind in ("history", "events", "log")}
            stored = {"summaryMetrics": runs[name][-1], "historyTail": json.dumps(runs[name][-1:]), "eventsTail": "[]"}
            data = {"model": {"bucket": {"name": name, "config": "{}", "wandbConfig": '{"t": 1}'} | counts | stored}}
        elif "createRunFiles" in query:
            data = {"createRunFiles": {"runID": "", "uploadHeaders": [], "files": []}}
        elif "viewer" in query:
            data = {"viewer": {"id": "me", "entity": "me", "username": "me"}}
        self.send_response(200)
        self.end_headers()
        refused = {"errors": [{"message": "no artifacts here"}]} if "Artifact" in query else {}
        self.wfile.write(json.dumps({"data": data} | refused).encode())

    def log_message(self, *words):
        pass


def test_an_online_resume_goes_on_with_the_same_run_at_a_mock_server(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockServer)
    server.runs = {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "10")
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    wandb.teardown()
    try:
        with pytest.raises(Stopped):
            fit(TOY, {"out": tmp_path / "run", "wandb.mode": "online"}, callbacks=[StopAfter(2)], progress=False)
        fit({"resume": tmp_path / "run"}, progress=False)
    finally:
        wandb.teardown()
        server.shutdown()
        server.server_close()
    (history,) = server.runs.values()
    assert [row["round"] for row in map(json.loads, history) if "seconds" in row] == [1, 2, 3, 4]
