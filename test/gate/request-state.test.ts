import { expect, test } from "vitest";
import { LEGAL_TRANSITIONS, transitionRequest } from "../../src/gate/request-state.ts";

const STATE_NAMES = Object.keys(LEGAL_TRANSITIONS);

function listAcceptedStates(stateName) {
  return STATE_NAMES.filter((nextName) => {
    const request = { state: { is: stateName } };
    try {
      transitionRequest(request, { is: nextName });
      return true;
    } catch {
      expect(request.state.is).toBe(stateName);
      return false;
    }
  });
}

test("a running request can only finish", () => {
  expect(listAcceptedStates("running")).toEqual(["finished"]);
});

test("a finished request accepts no transition", () => {
  expect(listAcceptedStates("finished")).toEqual([]);
});

test("an approval can be committed only for a waiting request", () => {
  expect(STATE_NAMES.filter((name) => listAcceptedStates(name).includes("committing"))).toEqual(["waiting"]);
});
