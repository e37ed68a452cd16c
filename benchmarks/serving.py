"""What serving and `mmr predict` cost, beside the same prediction made in-process. Linux only.

python -m benchmarks.serving BUNDLE IMAGES [start] [overhead] [protocol] [cores] [memory] [directory] [soak]
"""

import argparse
import itertools
import json
import math
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

import mmr_dist
from benchmarks.measure import MMR, run_mmr
from mmr_dist.data.files import find_images
from mmr_dist.inference.cpu import limit_library_threads

MAX_IMAGES_IN_MEMORY = 100
PROTOCOL_SECONDS = 3  # of `predict`, for each batch size
CORE_ROUND_COUNT, CORE_ROUND_SECONDS = 9, 2


class Connection:
    """A minimal keep-alive client, which uses little of the CPU that it shares with the server."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._responses = self._socket.makefile("rb")

    def post(self, image: bytes, *, as_form: bool = False) -> int:
        content_type = b"application/octet-stream"
        if as_form:
            part = b'--cut-here\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
            content_type, image = b"multipart/form-data; boundary=cut-here", part + image + b"\r\n--cut-here--\r\n"
        head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
        self._socket.sendall(head % (content_type, len(image)) + image)
        return self._read_response()

    def infer(self, model_name: str, images: Sequence[bytes]) -> int:
        data = b"".join(len(image).to_bytes(4, "little") + image for image in images)
        tensor = {"name": "image", "datatype": "BYTES", "shape": [len(images)]}
        inputs = [tensor | {"parameters": {"binary_data_size": len(data)}}]
        header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
        lengths = f"Inference-Header-Content-Length: {len(header)}\r\nContent-Length: {len(header) + len(data)}"
        head = f"POST /v2/models/{model_name}/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n{header}"
        self._socket.sendall(head.encode() + data)
        return self._read_response()

    def _read_response(self) -> int:
        status = int(self._responses.readline().split()[1])
        headers = dict(line.split(b": ", 1) for line in iter(self._responses.readline, b"\r\n"))
        self._responses.read(int(headers[b"content-length"]))
        return status


@contextmanager
def run_server(bundle: str, cores: Sequence[int] = (), *, wait: bool = True) -> Iterator[tuple[int, psutil.Process]]:
    """Run `mmr serve` pinned to `cores`. Yield its port and process once all workers are ready, or else at once."""
    allowed = cores or os.sched_getaffinity(0)
    command = ["taskset", "-c", ",".join(map(str, allowed)), MMR, "serve", bundle, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            url = next(word for word in process.stderr.readline().split() if word.startswith("http://"))
            if wait:
                assert process.stderr.readline().startswith("Ready")
                while f"mmr_idle_processes {len(allowed) - 1}.0" not in read_metrics(url):
                    time.sleep(0.2)
            yield int(url.rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def read_metrics(url: str) -> str:
    with urllib.request.urlopen(f"{url}/metrics") as response:
        return response.read().decode()


def send_requests(ports: Sequence[int], images: Sequence[bytes], requests: int, clients: int) -> Counter[int]:
    request_indices = iter(range(requests))

    def run_client(number: int) -> list[int]:
        connection = Connection(ports[number % len(ports)])
        return [connection.post(images[request_index % len(images)]) for request_index in request_indices]

    with ThreadPoolExecutor(clients) as pool:
        return Counter(itertools.chain.from_iterable(pool.map(run_client, range(clients))))


def measure_seconds(function: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def benchmark_start(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    run_mmr("predict", bundle, paths[0])  # warms Numba's cache
    predicting, serving = [], []
    for _ in range(3):
        started = time.perf_counter()
        with subprocess.Popen([MMR, "predict", bundle, paths[0]], stdout=subprocess.PIPE) as process:
            assert process.stdout and process.stdout.readline()
            predicting.append(time.perf_counter() - started)
        started = time.perf_counter()
        with run_server(bundle, wait=False) as (port, _):
            assert Connection(port).post(images[0]) == 200
            serving.append(time.perf_counter() - started)
    print(f"start to first prediction: predict {median(predicting):.2f} s, serve {median(serving):.2f} s")


def benchmark_overhead(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    model = mmr_dist.load(bundle)
    limit_library_threads()
    with run_server(bundle) as (port, _):
        connection = Connection(port)
        assert connection.post(images[0]) == connection.post(images[0], as_form=True) == 200
        model.warm_up()
        rounds = [
            (
                measure_seconds(model.predict, image),
                *(measure_seconds(connection.post, image, as_form=form) for form in (False, True)),
            )
            for image in itertools.islice(itertools.cycle(images), 100)
        ]
    direct = median(times[0] for times in rounds)
    body, form = (median(times[index] - times[0] for times in rounds) for index in (1, 2))
    print(f"in-process {direct * 1e3:.2f} ms; HTTP adds {body * 1e3:.2f} ms as a body, {form * 1e3:.2f} ms as a form")


def benchmark_protocol(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    """The server's CPU time per image over the Open Inference Protocol, minus that of `predict` on the same images."""
    model = mmr_dist.load(bundle)
    limit_library_threads()
    model.warm_up()
    with run_server(bundle, [min(os.sched_getaffinity(0))]) as (port, process):
        connection = Connection(port)
        assert connection.infer(model.manifest.name, images[:1]) == 200
        for batch_size in (1, 16):
            direct_seconds, image_count, server_start = 0.0, 0, sum(process.cpu_times()[:2])
            batches = itertools.batched(itertools.cycle(images), batch_size, strict=True)
            while direct_seconds < PROTOCOL_SECONDS:
                batch = next(batches)
                assert connection.infer(model.manifest.name, batch) == 200
                started = time.process_time()
                for image in batch:
                    model.predict(image)
                direct_seconds += time.process_time() - started
                image_count += batch_size
            added_seconds = sum(process.cpu_times()[:2]) - server_start - direct_seconds
            direct_ms, added_ms = (seconds / image_count * 1e3 for seconds in (direct_seconds, added_seconds))
            print(f"batches of {batch_size}: {direct_ms:.2f} ms of CPU per image, plus {added_ms:.2f} ms")


def benchmark_memory(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    """Proportional set sizes, in which a page that several processes map counts once."""
    with run_server(bundle, sorted(os.sched_getaffinity(0))[:2]) as (port, process):
        assert set(send_requests([port], images, 8, clients=4)) == {200}
        for member in (process, *process.children()):
            (arrays,) = [entry for entry in member.memory_maps() if "mmr-bundle-" in entry.path or "/#" in entry.path]
            print(
                f"process {member.pid}: {member.memory_full_info().pss / 1e6:.0f} MB, "
                f"with {arrays.pss / 1e6:.0f} MB of the {arrays.size / 1e6:.0f} MB of arrays"
            )


def benchmark_cores(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    """Two separate one-core servers share nothing, so they show the most that this machine's two cores can give."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    with (
        run_server(bundle, [first]) as (a, _),
        run_server(bundle, [second]) as (b, _),
        run_server(bundle, [first, second]) as (c, _),
    ):
        for port in (a, b, c):
            assert set(send_requests([port], images, 4, clients=4)) == {200}
        request_count = math.ceil(CORE_ROUND_SECONDS * 4 / measure_seconds(send_requests, [a], images, 4, clients=4))
        images = images[:request_count]  # so that every configuration gets the same ones
        configurations = [([a], request_count), ([c], 2 * request_count), ([a, b], 2 * request_count)]
        rounds = [
            [n / measure_seconds(send_requests, ports, images, n, clients=4) for ports, n in configurations]
            for _ in range(CORE_ROUND_COUNT)
        ]
    # Each round has its own ratios, as a shared machine's speed drifts.
    one, two, separate = map(median, zip(*((a, b / a, c / a) for a, b, c in rounds), strict=True))
    print(f"one core: {one:.1f} photos a second; two: {two:.2f}x that; two separate servers: {separate:.2f}x")


def benchmark_directory(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as links:
            for number, path in zip(range(count), itertools.cycle(paths)):
                Path(links, f"{number}.jpg").symlink_to(Path(path).absolute())
            usage = run_mmr("predict", bundle, links, "--json")
        assert len(usage.stdout.splitlines()) == count
        print(f"{count:,} images: {usage}, {usage.cpu_seconds / usage.wall_seconds:.2f} cores busy")


def benchmark_soak(bundle: str, paths: Sequence[str], images: Sequence[bytes]) -> None:
    statuses: Counter[int] = Counter()
    megabytes = []
    with run_server(bundle) as (port, process):
        for _ in range(10):
            statuses += send_requests([port], images, 1_000, clients=32)
            megabytes.append(
                round(sum(member.memory_full_info().pss for member in (process, *process.children())) / 1e6)
            )
    print(f"10,000 requests from 32 clients: statuses {dict(statuses)}; MB after each thousand: {megabytes}")


def main() -> None:
    benchmarks = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (
            benchmark_start,
            benchmark_overhead,
            benchmark_protocol,
            benchmark_cores,
            benchmark_memory,
            benchmark_directory,
            benchmark_soak,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("photos")
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    arguments = parser.parse_args()
    paths = find_images(arguments.photos)
    images = [Path(path).read_bytes() for path in paths[:: max(1, len(paths) // MAX_IMAGES_IN_MEMORY)]]
    for name in arguments.parts:
        benchmarks[name](arguments.bundle, paths, images)


if __name__ == "__main__":
    main()
