"""The dashboard's files: the frame's, the kinds', and those that are joined from them."""

import re
from importlib.resources import files

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException

from jobmill.kinds.catalog import BUILT_IN

# Not left to `mimetypes`, whose answers differ between machines.
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "json": "application/json",
    "svg": "image/svg+xml",
}
_FOLDERS = [
    ("", files(__package__) / "static"),
    ("", files("jobmill.pages")),
    ("pages/", files(__package__) / "static" / "pages"),
    *((f"{name}/", files("jobmill.kinds") / name / "page") for name in BUILT_IN),
]
_STATIC = {
    path + file.name: file.read_bytes()
    for path, folder in _FOLDERS
    for file in (folder.iterdir() if folder.is_dir() else ())
    if file.name.rpartition(".")[2] in _MEDIA_TYPES
}
_SCREENS = sorted(name for name in _STATIC if re.search(r"^pages/|/dashboard\.|/view\.css", name))
_STATIC["pages.css"] += b"".join(_STATIC[name] for name in _SCREENS if name.endswith(".css"))
_STATIC["all.js"] = (
    'import { screens } from "./screens.js";\n'
    + "".join(
        f'import screen{place} from "./{name}";\nscreens.push(screen{place});\n'
        for place, name in enumerate(_SCREENS)
        if b"\nexport default " in _STATIC[name]
    )
).encode()
_STATIC["kinds.js"] = "".join(
    f'export {{ default as {name} }} from "./{name}/dashboard.js";\n'
    for name in BUILT_IN
    if f"{name}/dashboard.js" in _STATIC
).encode()

router = APIRouter(include_in_schema=False)


@router.get("/")
def _dashboard() -> Response:
    return _static_file("index.html")


@router.get("/static/{name:path}")
def _static_file(name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404)
    return Response(_STATIC[name], media_type=_MEDIA_TYPES[name.rpartition(".")[2]])
