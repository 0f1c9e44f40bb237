/** How many hosts or endpoints one command contacts at a time. Below sshd's `MaxStartups`, because a fleet may share a jump host. */
export const MAX_CONCURRENT_TARGETS = 8;
