"""Calls to Dataproc and Cloud Storage, with one retry policy and one kind of error."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

import tenacity
from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import dataproc_v1, storage
from google.cloud.dataproc_v1 import ClusterStatus, JobStatus

from nightbench.clusters.dataproc.shapes import OWNER_LABEL
from nightbench.clusters.spark import JobResult, JobState, SparkJob, pause
from nightbench.clusters.tasks import OUTPUT_TAIL_BYTES
from nightbench.errors import NightbenchError
from nightbench.settings.dataproc import DataprocSettings

RETRY_FOR_S = 300.0
REQUEST_TIMEOUT_S = 60.0
_LONGEST_BACKOFF_S = 30.0
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_REMEDIES = {
    401: _LOG_IN,
    403: "Enable the Dataproc API, and give your account the Dataproc Editor role on the project "
    "and Storage Object Admin on the bucket.",
}

OpenStorage = Callable[[str], Any]
"""A function that creates a ``google.cloud.storage.Client`` for a project."""

DELETE_TIME_LIMIT_S = 600.0
_BUSY_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT)

# ATTEMPT_FAILURE is not among them: Dataproc may try again.
_FINAL_STATES = (JobStatus.State.DONE, JobStatus.State.ERROR, JobStatus.State.CANCELLED)
_log = logging.getLogger(__name__)


class GoogleError(NightbenchError):
    status: int | None = None
    """The HTTP status, if Google answered."""


@contextmanager
def _google_errors(action: str) -> Iterator[None]:
    """Turn whatever Google's clients raise into one message."""
    try:
        yield
    except GoogleAPICallError as error:
        # Over REST the message begins with the method and the URL.
        message = error.message.partition(": ")[2] or error.message
        failure = GoogleError(f"could not {action}: {message}", remedy=_remedy(message, error.code))
        failure.status = error.code
        raise failure from error
    except (GoogleAPIError, TransportError, OSError) as error:
        raise GoogleError(
            f"could not {action}: {error}", remedy="Check the network and dataproc.endpoint."
        ) from error
    except GoogleAuthError as error:
        raise GoogleError(f"could not {action}: {error}", remedy=_LOG_IN) from error


def _remedy(message: str, status: int | None = None) -> str:
    if "quota" in message.lower():
        return "Ask Google for more quota, or lower worker_cores or dataproc.clusters_at_once."
    return _REMEDIES.get(status or 0, "Check the [dataproc] settings.")


class Dataproc:
    """Dataproc's clients. Each thread needs its own, since HTTP sessions cannot be shared."""

    def __init__(self, settings: DataprocSettings, retry_for_s: float = RETRY_FOR_S) -> None:
        self.settings = settings
        self.place = {"project_id": settings.project, "region": settings.location}
        self._retry_for_s = retry_for_s
        endpoint = settings.endpoint or f"{settings.location}-dataproc.googleapis.com"
        options: dict[str, Any] = {
            "transport": "rest",
            "client_options": {"api_endpoint": endpoint.rstrip("/")},
        }
        if endpoint.startswith("http://"):
            options["credentials"] = AnonymousCredentials()  # type: ignore[no-untyped-call]
        with _google_errors("log in to Google Cloud"):
            self.clusters = dataproc_v1.ClusterControllerClient(**options)
            self.jobs = dataproc_v1.JobControllerClient(**options)

    def call(
        self,
        action: str,
        method: Callable[..., Any],
        request: dict[str, Any],
        stop: threading.Event | None = None,
    ) -> Any:
        """Send a request, retrying transient errors until ``stop`` is set or time runs out."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_random_exponential(self.settings.poll_interval, _LONGEST_BACKOFF_S),
            stop=tenacity.stop_before_delay(self._retry_for_s),
            sleep=partial(pause, stop) if stop else time.sleep,
            reraise=True,
        )
        with _google_errors(action):
            return retrying(method, request=request, retry=None, timeout=REQUEST_TIMEOUT_S)

    def find_cluster(self, name: str, stop: threading.Event | None = None) -> Any:
        """Return the cluster, or None if there is none of that name."""
        request = {**self.place, "cluster_name": name}
        try:
            return self.call(f"look at cluster {name}", self.clusters.get_cluster, request, stop)
        except GoogleError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def list_clusters(self, condition: str = "") -> list[Any]:
        def every_page(**arguments: Any) -> list[Any]:
            return list(self.clusters.list_clusters(**arguments))

        request = {**self.place, "filter": condition}
        return list(self.call(f"list the clusters of {self.settings.project}", every_page, request))


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, GoogleAPICallError):
        return error.code in _TRANSIENT_STATUSES
    return isinstance(error, TransportError | OSError)


class CloudStorage:
    def __init__(self, project: str, open_storage: OpenStorage | None = None) -> None:
        with _google_errors("log in to Cloud Storage"):
            self._client = (open_storage or storage.Client)(project)

    def upload(self, url: str, content: bytes) -> str:
        bucket, name = _split(url)
        with _google_errors(f"write {url}"):
            self._client.bucket(bucket).blob(name).upload_from_string(content)
        return url

    def check_access(self, bucket: str) -> None:
        with _google_errors(f"read the bucket {bucket}"):
            list(self._client.list_blobs(bucket, max_results=1, retry=None))

    def read_tail(self, url_prefix: str) -> str:
        """Return the end of a text that is stored in numbered parts."""
        bucket, prefix = _split(url_prefix)
        tail = b""
        with _google_errors(f"read {url_prefix}"):
            parts = self._client.list_blobs(bucket, prefix=prefix)
            for part in sorted(parts, key=lambda part: part.name, reverse=True):
                if part.size and (wanted := OUTPUT_TAIL_BYTES - len(tail)) > 0:
                    start = max(0, part.size - wanted)
                    tail = part.download_as_bytes(start=start, end=part.size - 1) + tail
        return tail.decode(errors="replace")


def _split(url: str) -> tuple[str, str]:
    bucket, _, name = url.removeprefix("gs://").partition("/")
    return bucket, name


@contextmanager
def running_cluster(
    service: Dataproc, cluster: dict[str, Any], stop: threading.Event
) -> Iterator[None]:
    """Create a cluster for the block, and delete it however the block or the creation ends."""
    try:
        _create(service, cluster, stop)
        yield
    finally:
        # Even a create that seemed to fail may have made a cluster.
        delete_cluster(service, cluster["cluster_name"], cluster["labels"][OWNER_LABEL], stop)


def clear_leftovers(service: Dataproc, owner: str) -> None:
    """Delete every cluster of this owner, who must have no sweep running."""
    for cluster in service.list_clusters(f"labels.{OWNER_LABEL} = {owner}"):
        _log.info("Deleting cluster %s, which an earlier sweep left", cluster.cluster_name)
        delete_cluster(service, cluster.cluster_name, owner, threading.Event())


def delete_cluster(service: Dataproc, name: str, owner: str, stop: threading.Event) -> None:
    """Delete a cluster and wait until it is gone, or only until deletion begins if stopped."""
    deadline = time.monotonic() + DELETE_TIME_LIMIT_S
    problem = f"cluster {name} is still there after {DELETE_TIME_LIMIT_S:.0f} s"
    try:
        while time.monotonic() < deadline:
            cluster = service.find_cluster(name)
            if cluster is None or cluster.labels.get(OWNER_LABEL) != owner:
                return
            deleting = cluster.status.state == ClusterStatus.State.DELETING
            if (deleting or _request_deletion(service, cluster)) and stop.is_set():
                return
            time.sleep(service.settings.poll_interval)
    except GoogleError as error:
        problem = str(error)
    _log.warning(
        "%s. It deletes itself once idle, or run: gcloud dataproc clusters delete %s "
        "--project %s --region %s",
        *(problem.rstrip("."), name, service.settings.project, service.settings.location),
    )


def _request_deletion(service: Dataproc, cluster: Any) -> bool:
    """Ask for a cluster's deletion. Return False if it is busy with another operation."""
    request = {
        **service.place,
        "cluster_name": cluster.cluster_name,
        "cluster_uuid": cluster.cluster_uuid,
        "request_id": str(uuid.uuid4()),
    }
    try:
        action = f"delete cluster {cluster.cluster_name}"
        service.call(action, service.clusters.delete_cluster, request)
    except GoogleError as error:
        if error.status in _BUSY_STATUSES:
            return False
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    return True


def _create(service: Dataproc, cluster: dict[str, Any], stop: threading.Event) -> None:
    name, settings = cluster["cluster_name"], service.settings
    deadline = time.monotonic() + settings.start_time_limit
    request = {**service.place, "cluster": cluster, "request_id": str(uuid.uuid4())}
    action = f"create cluster {name}"
    operation = service.call(action, service.clusters.create_cluster, request, stop).operation
    while not operation.done:
        if time.monotonic() > deadline:
            raise NightbenchError(
                f"cluster {name} was not running after {settings.start_time_limit:g} s",
                remedy="Check that its network lets the machines reach each other and Google's "
                "APIs, or raise dataproc.start_time_limit.",
            )
        pause(stop, settings.poll_interval)
        request = {"name": operation.name}
        operation = service.call(action, service.clusters.get_operation, request, stop)
    problem = operation.error.message
    if not problem:
        created = service.find_cluster(name, stop)
        if created is None:
            problem = "it was deleted"
        elif created.status.state != ClusterStatus.State.RUNNING:
            problem = f"it is in state {created.status.state.name}. {created.status.detail}".strip()
    if problem:
        raise NightbenchError(f"cluster {name} did not start: {problem}", remedy=_remedy(problem))


@dataclass(frozen=True)
class DataprocCluster:
    name: str
    service: Dataproc
    storage: CloudStorage
    stop: threading.Event

    def run(self, job: SparkJob, time_limit_s: float) -> JobResult:
        request_id = uuid.uuid4().hex
        reference = {**self.service.place, "job_id": f"{self.name}-{request_id[:8]}"}
        started = time.monotonic()
        latest = None
        try:
            latest = self._submit(job, reference["job_id"], request_id)
            while latest.status.state not in _FINAL_STATES:
                left_s = started + time_limit_s - time.monotonic()
                if left_s <= 0:
                    return JobResult("timed_out", time.monotonic() - started, self._output(latest))
                pause(self.stop, min(left_s, self.service.settings.poll_interval))
                action = f"follow job {reference['job_id']}"
                latest = self.service.call(action, self.service.jobs.get_job, reference, self.stop)
        finally:
            if latest is None or latest.status.state not in _FINAL_STATES:
                self._cancel(reference)
        seconds = _reported_seconds(latest) or time.monotonic() - started
        state: JobState = "done" if latest.status.state == JobStatus.State.DONE else "failed"
        detail = f"the job ended in {latest.status.state.name}. {latest.status.details}".strip()
        return JobResult(state, seconds, self._output(latest), "" if state == "done" else detail)

    def _submit(self, job: SparkJob, job_id: str, request_id: str) -> Any:
        request = {
            **self.service.place,
            "request_id": request_id,
            "job": {
                "reference": {"job_id": job_id},
                "placement": {"cluster_name": self.name},
                "pyspark_job": {
                    "main_python_file_uri": job.script,
                    "python_file_uris": job.python_files,
                    "args": job.arguments,
                },
            },
        }
        action = f"submit a job to {self.name}"
        return self.service.call(action, self.service.jobs.submit_job, request, self.stop)

    def _cancel(self, reference: dict[str, str]) -> None:
        # The job may have just ended, or never have begun; either way its cluster is deleted.
        with suppress(GoogleError):
            action = f"cancel job {reference['job_id']}"
            self.service.call(action, self.service.jobs.cancel_job, reference, self.stop)

    def _output(self, job: Any) -> str:
        if not job.driver_output_resource_uri:
            return ""
        try:
            return self.storage.read_tail(job.driver_output_resource_uri)
        except GoogleError as error:
            _log.warning("%s", error)
            return ""


def _reported_seconds(job: Any) -> float | None:
    """Return the job's duration by Dataproc's clock, which leaves out our polling and retries."""
    times = [status.state_start_time for status in [*job.status_history, job.status]]
    if len(times) < 2 or not all(times):
        return None
    return float((max(times) - min(times)).total_seconds())


def check_dataproc(settings: DataprocSettings) -> str:
    """Return a line on what read-only requests found, or raise an error with a remedy."""
    clusters = Dataproc(settings, retry_for_s=0).list_clusters()
    CloudStorage(settings.project).check_access(settings.bucket)
    ours = [cluster.cluster_name for cluster in clusters if OWNER_LABEL in cluster.labels]
    return (
        f"project {settings.project} answers in {settings.location}, "
        f"and gs://{settings.bucket} can be read; "
        + (f"Nightbench clusters: {', '.join(ours)}" if ours else "no Nightbench cluster is up")
    )
