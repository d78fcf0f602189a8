"""The kinds of value that requests are made of. Both databases can store all of them."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

MAX_ID = 2**31 - 1
Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4096, pattern=r"^[^\x00-\x1f\x7f]*$")]
Text = Annotated[Line, StringConstraints(min_length=1)]
Name = Annotated[Text, StringConstraints(max_length=100)]
Id = Annotated[int, Field(ge=1, le=MAX_ID)]


class Body(BaseModel):
    """A misspelt field is an error, and a field's docstring is its entry in the OpenAPI document."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
