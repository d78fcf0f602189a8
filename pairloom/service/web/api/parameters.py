"""Parameters that several routes share."""

from typing import Annotated

from fastapi import Path, Query

from pairloom.service.fields import MAX_ID

Number = Annotated[int, Path(ge=1, le=MAX_ID)]
OptionalNumber = Annotated[int | None, Query(ge=1, le=MAX_ID)]
Before = Annotated[int | None, Query(ge=1, le=MAX_ID, description="For the next page, the last id of this one.")]
Limit = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=MAX_ID)]
