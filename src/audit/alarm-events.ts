/** The `operator` events that need the operator's attention. */
export const ALARM_EVENTS = ["alarm", "unreadable", "unrecorded", "crash"];
