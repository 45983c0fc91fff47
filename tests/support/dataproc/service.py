"""The stand-in's clusters, operations and jobs."""

import re
import subprocess
import threading
import uuid
from datetime import UTC, datetime

from google.cloud import storage

from nightbench.runtime.processes import supervised
from tests.support.dataproc import nodes
from tests.support.dataproc.validation import (
    ApiError,
    check_cluster,
    check_job,
    check_request_id,
    require,
)


class Service:
    """Each method of the API is the method here with that name, dots as underscores."""

    def __init__(self, folder):
        self.folder = folder
        self.clusters = {}
        self.jobs = {}
        self.created = []
        self.most_clusters = 0
        self.launch = nodes.spark_submit
        self.start_outcome = lambda cluster: "RUNNING"
        """``ERROR`` fails a cluster's start, and ``CREATING`` never ends it."""
        self._operations = {}
        self._answers = {}
        self._running = {}
        self._pythons = {}

    def clusters_create(self, place, query, body):
        def create():
            check_cluster(body)
            name = body["clusterName"]
            if name in self.clusters:
                raise ApiError(409, f"Already exists: cluster {name}")
            cluster = {**body, "clusterUuid": str(uuid.uuid4()), "status": {"state": "CREATING"}}
            self.clusters[name] = cluster
            self.created.append(cluster)
            self.most_clusters = max(self.most_clusters, len(self.clusters))
            self._pythons[name] = nodes.node_python(cluster, self.folder / name)
            return self._operation(place, cluster)

        return self._once(query.get("requestId"), create)

    def operations_get(self, place, query, body):
        operation, cluster = self._operations[place[2]]
        if cluster["status"]["state"] == "CREATING":
            cluster["status"]["state"] = self.start_outcome(cluster)
        if cluster["status"]["state"] == "ERROR":
            operation["error"] = {"code": 13, "message": "Initialization action failed"}
        return {**operation, "done": cluster["status"]["state"] != "CREATING"}

    def clusters_get(self, place, query, body):
        cluster = _find(self.clusters, place[2])
        if cluster["status"]["state"] == "DELETING":
            del self.clusters[place[2]]
        return cluster

    def clusters_list(self, place, query, body):
        """One cluster to a page, so that a client must follow the pages."""
        found = sorted(self.clusters)
        if condition := query.get("filter"):
            label = re.fullmatch(r"labels\.([\w-]+) = ([\w-]+)", condition)
            require(label, f"bad filter {condition}")
            found = [n for n in found if self.clusters[n]["labels"].get(label[1]) == label[2]]
        found = [name for name in found if name >= query.get("pageToken", "")]
        page = {"clusters": [self.clusters[name] for name in found[:1]]}
        return {**page, "nextPageToken": found[1]} if found[1:] else page

    def clusters_delete(self, place, query, body):
        def delete():
            cluster = _find(self.clusters, place[2])
            if query.get("clusterUuid", cluster["clusterUuid"]) != cluster["clusterUuid"]:
                raise ApiError(404, "Not found: a cluster of that UUID")
            cluster["status"] = {"state": "DELETING"}
            for job_id, job in self.jobs.items():
                if job["placement"]["clusterName"] == place[2]:
                    self._running[job_id][1].set()
            return self._operation(place, cluster)

        return self._once(query.get("requestId"), delete)

    def jobs_submit(self, place, query, body):
        def submit():
            job = body["job"]
            check_job(job)
            cluster = _find(self.clusters, job["placement"]["clusterName"])
            require(cluster["status"]["state"] == "RUNNING", "the cluster is not running")
            job_id = job["reference"]["jobId"]
            if job_id in self.jobs:
                raise ApiError(409, f"Already exists: job {job_id}")
            bucket = cluster["config"]["configBucket"]
            job["driverOutputResourceUri"] = f"gs://{bucket}/metainfo/{job_id}/driveroutput"
            job.update(status=_status("PENDING"), statusHistory=[])
            cancelled = threading.Event()
            thread = threading.Thread(target=self._run, args=(job, cluster, cancelled))
            self.jobs[job_id], self._running[job_id] = job, (thread, cancelled)
            thread.start()
            return job

        return self._once(body.get("requestId"), submit)

    def jobs_get(self, place, query, body):
        return _find(self.jobs, place[2])

    def jobs_cancel(self, place, query, body):
        job = _find(self.jobs, place[2])
        self._running[place[2]][1].set()
        return job

    def live_clusters(self):
        return [
            n for n, cluster in self.clusters.items() if cluster["status"]["state"] != "DELETING"
        ]

    def job_states(self):
        return [job["status"]["state"] for job in list(self.jobs.values())]

    def close(self):
        for thread, cancelled in self._running.values():
            cancelled.set()
            thread.join()

    def _once(self, request_id, act):
        check_request_id(request_id)
        if request_id not in self._answers:
            self._answers[request_id] = act()
        return self._answers[request_id]

    def _operation(self, place, cluster):
        key = str(uuid.uuid4())
        operation = {"name": f"projects/{place[0]}/regions/{place[1]}/operations/{key}"}
        self._operations[key] = operation, cluster
        return operation

    def _run(self, job, cluster, cancelled):
        code, client = job["pysparkJob"], storage.Client("stand-in")
        folder = self.folder / job["reference"]["jobId"]
        folder.mkdir()
        files = []
        for uri in [code["mainPythonFileUri"], *code.get("pythonFileUris", [])]:
            files.append(folder / uri.rpartition("/")[2])
            files[-1].write_bytes(storage.Blob.from_uri(uri, client).download_as_bytes())
        python = self._pythons[cluster["clusterName"]]
        command, environment = self.launch(cluster, python, files[0], files[1:], code["args"])
        log = folder / "driver.log"
        options = {"cwd": folder, "env": environment, "stderr": subprocess.STDOUT}
        with log.open("wb") as output, supervised(command, stdout=output, **options) as driver:
            _move_on(job, "RUNNING")
            while driver.poll() is None and not cancelled.wait(0.02):
                pass
        printed = log.read_bytes()
        # Google's service also splits the output into numbered parts, and ends with an empty one.
        for number, part in enumerate([printed[:-20], printed[-20:], b""]):
            uri = f"{job['driverOutputResourceUri']}.{number:09}"
            storage.Blob.from_uri(uri, client).upload_from_string(part)
        if cancelled.is_set():
            _move_on(job, "CANCELLED")
        elif driver.returncode:
            _move_on(job, "ERROR", details="Google Cloud Dataproc Agent reports job failure.")
        else:
            _move_on(job, "DONE")


def _find(things, name):
    if name not in things:
        raise ApiError(404, f"Not found: {name}")
    return things[name]


def _status(state, **more):
    return {"state": state, "stateStartTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}", **more}


def _move_on(job, state, **more):
    job.update(statusHistory=[*job["statusHistory"], job["status"]], status=_status(state, **more))
