"""What the HTML pages share: each needs no script and no network, and takes its look from the report."""

import jinja2


def page_environment(package: str | None) -> jinja2.Environment:
    """Finds a package's own templates, and `head.html`, which wants a `title`."""
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __package__) if name]
    return jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True, undefined=jinja2.StrictUndefined)
