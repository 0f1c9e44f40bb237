/** A time on two clocks: `wall` advances during system sleep, and `monotonic` cannot be set back. */
export interface Deadline {
  wall: number;
  monotonic: number;
}

export function createDeadline(seconds: number): Deadline {
  return { wall: Date.now() + seconds * 1000, monotonic: performance.now() + seconds * 1000 };
}

export function hasPassed({ wall, monotonic }: Deadline): boolean {
  return Date.now() >= wall || performance.now() >= monotonic;
}
