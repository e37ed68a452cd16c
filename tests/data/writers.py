"""One small set of boxes, written in every format."""

import json
import subprocess
import sys

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 120, 80
BOXES = {
    "a.jpg": [(10, 20, 30, 40, "car"), (61, 5, 47, 21, "van")],
    "b c.jpg": [(0, 33, 119, 17, "car")],
    "empty.jpg": [],
}


def write_image(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((size[1], size[0], 3), 90, np.uint8)).save(path, "JPEG", **options)
    return path


def write_images(directory, *names):
    for name in names:
        write_image(directory / name, (8, 8))
    return directory


def write_text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def get_boxes(dataset):
    return {
        sample.name.rpartition("/")[2]: [(*box.rect, box.label) for box in sample.boxes] for sample in dataset.samples
    }


def get_names(dataset):
    return [sample.name for sample in dataset.samples]


def get_labels(dataset):
    return {sample.name: sample.label or " ".join(box.label for box in sample.boxes) for sample in dataset.samples}


def run_with_memory_limit(location):
    """Read `location` in a process that may allocate 256 MiB after its imports. Returns the last line of stderr."""
    code = (
        "import resource, sys, psutil; from mmr_dist.data.reading import read_dataset; "
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (256 << 20),) * 2); "
        "read_dataset(sys.argv[1])"
    )
    process = subprocess.run([sys.executable, "-c", code, location], capture_output=True, text=True)
    return process.stderr.splitlines()[-1]


def format_voc(name, boxes, size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for x, y, w, h, label in boxes
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}</filename>{size}{objects}</annotation>"


def format_coco(boxes, size=(WIDTH, HEIGHT), **extra):
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(boxes)
            ],
            "categories": [{"id": 7, "name": "van"}, {"id": 3, "name": "car"}],
            "annotations": [
                {"image_id": n, "category_id": 3 if label == "car" else 7, "bbox": rect, **extra}
                for n, image_boxes in enumerate(boxes.values())
                for *rect, label in reversed(image_boxes)
            ],
        }
    )


def write_csv(directory):
    rows = [
        f"images/{name},{','.join(map(str, box))}"
        for name, image_boxes in BOXES.items()
        for box in image_boxes or [[""] * 5]
    ]
    return write_text(directory / "boxes.csv", "\n".join(["image,x,y,width,height,label", *rows, ""]))


def write_corner_csv(directory):
    rows = [
        f"{label},{y + h},{name},{WIDTH},{HEIGHT},{x},{x + w},{y}"
        for name, image_boxes in BOXES.items()
        for x, y, w, h, label in image_boxes
    ]
    return write_text(
        directory / "l.csv", "\n".join(["class,ymax,filename,width,height,xmin,xmax,ymin", *rows, ",,empty.jpg"])
    )


def write_voc(directory):
    for name, image_boxes in BOXES.items():
        write_text(directory / "Annotations" / name.replace(".jpg", ".xml"), format_voc(name, image_boxes))
    return directory


def write_coco(directory):
    return write_text(directory / "annotations" / "instances.json", format_coco(BOXES))


def write_yolo(directory):
    for name, image_boxes in BOXES.items():
        lines = []
        for x, y, w, h, label in image_boxes:
            fractions = np.divide((x + w / 2, y + h / 2, w, h), (WIDTH, HEIGHT) * 2).round(4)
            lines.append(f"{int(label == 'van')} {' '.join(map(str, fractions))}\n")
        write_text(directory / "labels" / name.replace(".jpg", ".txt"), "".join(lines))
    return write_text(directory / "data.yaml", "names: [car, van]\n")


def write_dlib(directory):
    listed = "".join(
        f"<image file='images/{name}'>"
        + "".join(
            f"<box top='{y}' left='{x}' width='{w}' height='{h}'><label>{n}</label></box>"
            for x, y, w, h, n in image_boxes
        )
        + "</image>"
        for name, image_boxes in BOXES.items()
    )
    return write_text(
        directory / "set.xml",
        f"<?xml version='1.0' encoding='ISO-8859-1'?><dataset><images>{listed}</images></dataset>",
    )


def write_info(directory):
    lines = [
        f"images/{name}  {len(image_boxes)}  {' '.join(str(value) for box in image_boxes for value in box[:4])}\n"
        for name, image_boxes in BOXES.items()
    ]
    return write_text(directory / "info.dat", "".join(lines))


def write_box_images(directory):
    for name in BOXES:
        write_image(directory / "images" / name)
    return directory
