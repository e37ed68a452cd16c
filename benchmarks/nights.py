"""A first night, a second with 5% more photos and a third with none, on generated 1080p photos in S3.

    python -m benchmarks.nights DIRECTORY [--photos 20000] [--kind vehicle] [--workers N]

DIRECTORY keeps the photos for later runs, and each night's trace for `benchmarks.scaling`. The benchmark needs
SeaweedFS (`weed`), which it starts on loopback.
"""

import argparse
import json
import os
import secrets
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measure import run_mmr
from mmr_dist.core.hashing import create_rng
from mmr_dist.core.storage import Directory
from mmr_dist.core.trace import TRACE_FILE
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.demo.scenes import draw_scene
from tests.s3_server import BUCKET, find_free_ports, run_seaweed

MODEL_COUNT = 24
PHOTOS = Directory.from_location(f"s3://{BUCKET}/photos")
HOME = Directory.from_location(f"s3://{BUCKET}/home")


def draw_photo(directory: Path, index: int) -> str:
    """Write the photo unless it exists, and return its row of boxes.csv."""
    path = directory / f"{index:06}.jpg"
    if not path.with_suffix(".row").exists():
        cv2.setNumThreads(1)
        scene = draw_scene([CarModel(index % MODEL_COUNT)], create_rng(0, "night", index), (960, 540))
        # Resizing is faster than drawing at this size.
        cv2.imwrite(path, cv2.resize(cv2.cvtColor(scene.rgb, cv2.COLOR_RGB2BGR), (1920, 1080)))
        (car,) = scene.cars
        cells = [path.name, *(2 * coordinate for coordinate in car.box), car.model.label, car.model.make]
        path.with_suffix(".row").write_text(",".join(map(str, cells)))
    return path.with_suffix(".row").read_text()


def upload_photo(directory: Path, row: str) -> int:
    """Return the photo's size."""
    name = row.partition(",")[0]
    PHOTOS.write(name, content := (directory / name).read_bytes())
    return len(content)


def get_bytes_sent(metrics_port: int) -> float:
    """By the S3 server, to all its clients so far."""
    text = httpx.get(f"http://127.0.0.1:{metrics_port}/metrics", trust_env=False).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name.endswith("bucket_traffic_sent_bytes_total"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--kind", default="vehicle")
    parser.add_argument("--workers", type=int, default=2)
    options, (port, metrics_port) = parser.parse_args(), find_free_ports(2)
    os.environ |= {"AWS_ACCESS_KEY_ID": "nights", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    os.environ |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}
    counts = [0, options.photos, *[round(options.photos * 1.05)] * 2]
    options.directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        rows = list(pool.map(partial(draw_photo, options.directory), range(counts[-1]), chunksize=50))
    with (
        tempfile.TemporaryDirectory() as server_directory,
        run_seaweed(Path(server_directory), port, options=[f"-metricsPort={metrics_port}"]) as server,
        ThreadPoolExecutor(8) as uploader,
    ):
        for night in (1, 2, 3):
            new_rows = rows[counts[night - 1] : counts[night]]
            new_bytes = sum(uploader.map(partial(upload_photo, options.directory), new_rows))
            PHOTOS.write("boxes.csv", "\n".join(["image,x,y,width,height,label,make", *rows[: counts[night]]]).encode())
            before, sent = sum(psutil.Process(server.pid).cpu_times()[:2]), get_bytes_sent(metrics_port)
            command = ("train", options.kind, PHOTOS, "--name", "gate", "--workers", options.workers)
            usage = run_mmr(*command, "--home", HOME, "--json")
            result, server_seconds = json.loads(usage.stdout), sum(psutil.Process(server.pid).cpu_times()[:2]) - before
            print(
                f"Night {night}: {result['bundle']}, {usage} (the S3 server: {server_seconds:.0f} CPU s more). "
                f"Read {(get_bytes_sent(metrics_port) - sent) / 1e9:.2f} GB from S3, the store included. "
                f"Ingested {result['images_read']:,} photos; the {len(new_rows):,} new ones are "
                f"{new_bytes / 1e9:.2f} GB. Store: {(HOME / 'stores').compute_size() / 1e9:.2f} GB.",
                flush=True,
            )
            if result["published"]:
                trace = Directory.from_location(result["path"]).read(TRACE_FILE)
                (options.directory / f"night-{night}.json").write_bytes(trace)


if __name__ == "__main__":
    main()
