import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { ARMING_MS } from "../../protocol/prompt-rows.ts";

const POSITION_POLL_MS = 100;

interface Props {
  onPress(): void;
  busy: boolean;
  class: string;
  children: string;
}

/**
 * A button that is enabled only after it has been visible at one position for `ARMING_MS`, so that a click aimed at
 * another prompt or window has no effect. An earlier press restarts the delay, and the second click of a double click
 * is ignored.
 */
export function ArmedButton({ onPress, busy, class: className, children }: Props): JSX.Element {
  const button = useRef<HTMLButtonElement>(null);
  const lastMove = useRef({ position: "", since: 0 });
  const [armed, setArmed] = useState(false);

  const disarm = (): void => {
    lastMove.current.since = performance.now();
    setArmed(false);
  };
  const updateArmedState = (): boolean => {
    const { x, y } = button.current?.getBoundingClientRect() ?? {};
    const position = [x, y, screenX, screenY].join();
    if (position !== lastMove.current.position || document.hidden) disarm();
    lastMove.current.position = position;
    const isStable = performance.now() - lastMove.current.since >= ARMING_MS;
    setArmed(isStable);
    return isStable;
  };
  /** Tests the rendered `armed` state too, so that a button that still appears disabled has no effect. */
  const acceptPress = (): boolean => {
    if (armed && updateArmedState()) return true;
    disarm();
    return false;
  };
  const wasArmedAtPointerDown = useRef(true);

  useLayoutEffect(() => {
    updateArmedState();
    const timer = setInterval(updateArmedState, POSITION_POLL_MS);
    const abortController = new AbortController();
    addEventListener("focus", disarm, abortController);
    document.addEventListener("visibilitychange", disarm, abortController);
    return () => {
      clearInterval(timer);
      abortController.abort();
    };
  }, []);

  const handlePointerDown = (): void => {
    wasArmedAtPointerDown.current = acceptPress();
  };
  const handleClick = (event: MouseEvent): void => {
    const byPointer = event.detail > 0;
    if (acceptPress() && !busy && event.detail <= 1 && (wasArmedAtPointerDown.current || !byPointer)) onPress();
  };
  return (
    <button
      ref={button}
      type="button"
      class={className}
      aria-disabled={!armed || busy}
      onPointerDown={handlePointerDown}
      onClick={handleClick}
    >
      {children}
    </button>
  );
}
