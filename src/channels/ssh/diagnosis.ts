// The read-only rule set that `sp add ssh` offers.
//
// `*` never matches an option, so no abbreviation or combination of options can be added. Each `*` is a unit name, a
// grep pattern, or the value of an option that requires one. That excludes:
// - `journalctl -n *` and `-b *`: the value is optional, so any other word is read as a path;
// - `ps *`: a word with no `-` is a list of BSD options, where `e` prints the environment;
// - `df *`, `tail *`, `sort *` and `uniq *`: the operand is a path, and the second one of uniq is written.

export const DIAGNOSIS_RULES = [
  "uptime",
  "df -h",
  "df -i",
  "free -h",
  "free -m",
  "ps aux",
  "ps aux --sort=-%cpu",
  "ps aux --sort=-%mem",
  "ps -ef",
  "ss -tlnp",
  "systemctl --failed",
  "systemctl is-active *",
  "systemctl list-timers",
  "systemctl status *",
  "systemctl status * --no-pager",
  "journalctl -k --since *",
  "journalctl -p * --since *",
  "journalctl -u * -n 50",
  "journalctl -u * -n 100",
  "journalctl -u * -n 1000",
  "journalctl -u * --since *",
  "journalctl -u * --since * --no-pager",
  "journalctl -u * --since * --until *",
  "journalctl -u * -p * --since *",
];

/** Each reads only its standard input, and prints whole lines or a count. A part of a line could evade masking. */
export const DIAGNOSIS_FILTERS = [
  "grep *",
  "grep -i *",
  "grep -v *",
  "grep -c *",
  "grep -E *",
  "grep -F *",
  "grep -iE *",
  "grep -C * *",
  "head",
  "head -n *",
  "tail",
  "tail -n *",
  "sort",
  "sort -rn",
  "uniq -c",
  "wc -l",
];
