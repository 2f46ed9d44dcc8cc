"""The queries and the kinds of panel from which the dashboards are made."""

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
FOLLOWS = "It follows the fleet, unless the config sets it."

# Only `rollcast_run_info` names the run. After a gap in scraping, an address may seem to have two.
CHOSEN_RUNS = 'topk by (instance) (1, rollcast_run_info{run=~"$run"})'


def of_run(expression, *labels):
    """One series for each chosen run and label, which goes on when its learner moves."""
    by = ", ".join(["run", *labels])
    return f"max by ({by}) (({expression}) * on (instance) group_left (run) {CHOSEN_RUNS})"


def gauge(name, *labels):
    return of_run(f"rollcast_{name}", *labels)


def per_policy(name):
    """In a run without named policies, a diagnostic has no such label, and is one series."""
    return {"{{policy}}": gauge(name, "policy")}


def rate(name, *labels):
    return of_run(f"rate(rollcast_{name}_total[$__rate_interval])", *labels)


def quantiles(name):
    buckets = f"rate(rollcast_{name}_bucket[$__rate_interval])"
    return {
        legend: of_run(f"histogram_quantile({share}, {buckets})")
        for legend, share in (("median", 0.5), ("99th percentile", 0.99))
    }


def panel(kind, title, unit, description, queries, options, **defaults):
    """`queries` is one query, or several by their legends."""
    named = queries if isinstance(queries, dict) else {"": queries}
    targets = [
        {
            "refId": chr(ord("A") + index),
            "expr": query,
            "legendFormat": f"{{{{run}}}} {legend}".strip(),
        }
        for index, (legend, query) in enumerate(named.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": {"unit": unit, **defaults}, "overrides": []},
        "options": options,
    }


def number(title, unit, description, query, text="auto"):
    """The last value in the time range, so that a run which has ended still shows its result."""
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"]},
        "colorMode": "none",
        "graphMode": "none",
        "textMode": text,
    }
    return panel("stat", title, unit, description, query, options)


def verdict(title, description):
    query = {"{{limit}}": of_run("rollcast_bottleneck == 1", "limit")}
    stat = number(title, "none", description, query, text="name")
    # Over a range, every verdict that there has been would be shown.
    stat["targets"][0] |= {"instant": True, "range": False}
    return stat


def curves(title, unit, description, queries, **limits):
    options = {"legend": {"displayMode": "list", "placement": "bottom"}}
    return panel("timeseries", title, unit, description, queries, options, **limits)


def stairs(title, description, queries):
    """For a whole number that changes at once."""
    steps = {"lineInterpolation": "stepAfter"}
    return curves(title, "none", description, queries, min=0, decimals=0, custom=steps)
