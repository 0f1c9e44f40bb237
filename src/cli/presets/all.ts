import { CLOUD_PRESETS } from "./cloud.ts";
import { CODE_PRESETS } from "./code.ts";
import { COLLABORATION_PRESETS } from "./collaboration.ts";
import { HOSTING_PRESETS } from "./hosting.ts";
import { MONITORING_PRESETS } from "./monitoring.ts";
import type { Preset } from "./preset.ts";

export const PRESETS: Preset[] = [
  ...CODE_PRESETS,
  ...COLLABORATION_PRESETS,
  ...HOSTING_PRESETS,
  ...CLOUD_PRESETS,
  ...MONITORING_PRESETS,
];
