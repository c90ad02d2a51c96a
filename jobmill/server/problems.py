"""Every refusal has one shape: `{"error": {"code", "message"}}`."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from jobmill import errors
from jobmill.producers.operation import in_words
from jobmill.schemas.records import Problem

RETRY_AFTER_SECONDS = 5
LONGEST_MESSAGE = 2000

_MEANINGS = {
    401: "The token is missing or wrong.",
    403: "The token's role doesn't allow this, or the request came from another site.",
    404: "Nothing has this id.",
    409: "The batch, job or approval is in no state for this.",
    410: "Events have left Redis, and the archive lacks them too.",
    413: "The body is too large.",
    415: "The body isn't declared as the type that the route takes.",
    422: "The request is invalid, or its Idempotency-Key belongs to another.",
    429: "Too many streams are open.",
    503: "Redis is full, or it or the archive is out of reach. See Retry-After.",
}


class ErrorBody(BaseModel):
    error: Problem


class Refusal(HTTPException):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code

    @property
    def body(self) -> bytes:
        message = self.detail[:LONGEST_MESSAGE].encode(errors="replace").decode()
        return orjson.dumps({"error": {"code": self.code, "message": message}})

    def response(self) -> Response:
        response = Response(self.body, self.status_code, self.headers, "application/json")
        if self.status_code in (429, 503):
            response.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
        return response


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """These refusals, for the OpenAPI document."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def refusal_for(error: errors.JobmillError) -> Refusal:
    message = " ".join([str(error), *getattr(error, "__notes__", [])])
    return Refusal(error.http_status, error.code, message)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(errors.JobmillError)
    async def _ours(_: Request, error: errors.JobmillError) -> Response:
        return refusal_for(error).response()

    @app.exception_handler(RequestValidationError)
    async def _invalid(_: Request, error: RequestValidationError) -> Response:
        return Refusal(422, "invalid_request", in_words(error.errors())).response()

    @app.exception_handler(HTTPException)
    async def _routing(_: Request, error: HTTPException) -> Response:
        if isinstance(error, Refusal):
            return error.response()
        status = HTTPStatus(error.status_code)
        message = f"{status.phrase}. /openapi.json lists the routes."
        return Refusal(status, status.name.lower(), message, error.headers).response()
