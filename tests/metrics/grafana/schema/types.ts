// The parts of Grafana's published types that the dashboards are checked against. Grafana types a dashboard and each
// kind of panel apart, and keeps Prometheus queries and units in its SDK.
import type * as schema from "./node_modules/@grafana/schema/dist/types/raw/dashboard/x/types.gen";
import type * as common from "./node_modules/@grafana/schema/dist/types/common/common.gen";
import type * as bargauge from "./node_modules/@grafana/schema/dist/types/raw/composable/bargauge/panelcfg/x/types.gen";
import type * as heatmap from "./node_modules/@grafana/schema/dist/types/raw/composable/heatmap/panelcfg/x/types.gen";
import type * as stat from "./node_modules/@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/types.gen";
import type * as table from "./node_modules/@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen";
import type * as timeseries from "./node_modules/@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen";
import type * as sdk from "./node_modules/@grafana/grafana-foundation-sdk/dist/dashboard/types.gen";
import type * as prometheus from "./node_modules/@grafana/grafana-foundation-sdk/dist/prometheus/types.gen";

export interface Parts {
  dashboard: schema.Dashboard;
  field: schema.FieldConfig;
  annotation: Omit<sdk.AnnotationQuery, "target">;
  query: Omit<prometheus.Dataquery, "_implementsDataqueryVariant">;
  bargaugeOptions: bargauge.Options;
  heatmapOptions: heatmap.Options;
  statOptions: stat.Options;
  tableOptions: table.Options;
  tableCustom: common.TableFieldOptions;
  timeseriesOptions: timeseries.Options;
  timeseriesCustom: common.GraphFieldConfig;
}
