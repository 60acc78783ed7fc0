"""The kinds of panel and variable that the dashboards are made of."""

from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as parts
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = parts.DataSourceRef(type_val="prometheus", uid="${source}")
RED_TO_GREEN = dashboard.FieldColor().mode(parts.FieldColorModeId.CONTINUOUS_RD_YL_GR)


def board(uid: str, title: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("gtpd").type(parts.DashboardLinkType.DASHBOARDS).tags(["gtpd"])
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["gtpd"])
        .readonly()
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(parts.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("source").label("Data source").type("prometheus"))
        .with_variable(choice("job", "Federation", "gtpd_round"))
    )


def choice(label: str, title: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(parts.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(parts.VariableSort.NUMERICAL_ASC)
    )


def _titled(panel: Any, title: str, about: str, unit: str, width: int, height: int) -> Any:
    return panel.title(title).description(about).datasource(SOURCE).unit(unit).span(width).height(height)


def single_stat(title: str, about: str, query: str, unit: str = "none", *, word: str = "") -> stat.Panel:
    """The value now. With `word`, that label of the series instead."""
    panel = _titled(stat.Panel(), title, about, unit, 4, 4)
    return (
        panel.with_target(prometheus.Dataquery().ref_id("A").expr(query).instant().legend_format(word))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(styles.BigValueTextMode.NAME if word else styles.BigValueTextMode.VALUE)
        .color_mode(styles.BigValueColorMode.NONE)
        .graph_mode(styles.BigValueGraphMode.NONE)
    )


def lines(
    title: str, about: str, queries: dict[str, str], unit: str = "short", width: int = 8
) -> timeseries.Panel:
    """`queries` are by legend."""
    panel = _titled(timeseries.Panel(), title, about, unit, width, 8)
    for letter, (legend, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).range().legend_format(legend))
    key = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    return panel.legend(key.placement(styles.LegendPlacement.BOTTOM)).show_points(styles.VisibilityMode.NEVER)


def grid(title: str, about: str, query: str, width: int, height: int) -> table.Panel:
    """The series that `query` gives now, one a row."""
    target = prometheus.Dataquery().ref_id("A").expr(query).instant().format(PromQueryFormat.TABLE)
    return _titled(table.Panel(), title, about, "none", width, height).with_target(target)


def transformation(name: str, **options: object) -> parts.DataTransformerConfig:
    return parts.DataTransformerConfig(id_val=name, options=options)


def matrix(title: str, about: str, query: str) -> table.Panel:
    """Agents down the side, their neighbours along the top, and a share in each cell."""
    side = "name\\neighbour_name"
    shape = {"rowField": "name", "columnField": "neighbour_name", "valueField": "Value", "emptyValue": "null"}
    coloured = {"type": "color-background", "mode": "basic"}
    cells = {"custom.cellOptions": coloured, "unit": "percentunit", "decimals": 0}
    blank = parts.SpecialValueMap(
        options=parts.DashboardSpecialValueMapOptions(
            match=parts.SpecialValueMatch.NULL, result=parts.ValueMappingResult(text=" ", color="transparent")
        )
    )
    return (
        grid(title, about, query, 12, 9)
        # Columns and rows come out in the order first seen.
        .with_transformation(transformation("sortBy", sort=[{"field": "neighbour_name"}]))
        .with_transformation(transformation("groupingToMatrix", **shape))
        .with_transformation(transformation("sortBy", sort=[{"field": side}]))
        .with_transformation(transformation("organize", renameByName={side: "seen by"}))
        .min(0)
        .max(1)
        .min_width(60)
        .mappings([blank])
        .color_scheme(RED_TO_GREEN)
        # Not on the names, which may look like numbers.
        .override_by_field_type("number", [parts.DynamicConfigValue(*pair) for pair in cells.items()])
    )
