import { expect, test } from "vitest";
import { createShopCatalog, useShop } from "../support/shop.ts";

let paddingBytes = 0;
const shop = useShop({
  "/mint": (_request, response) =>
    response.end(
      JSON.stringify({ key: "mint_90ab31c7e2f4d856", renamed: "abc123", padding: "~".repeat(paddingBytes) }),
    ),
});

test.each([
  ["small", 0],
  ["large", 200_000],
])("stores the present field of a %s response and reports the missing one", async (name, byteCount) => {
  paddingBytes = byteCount;
  const catalog = createShopCatalog(shop.service);
  catalog.operations.mint.response = { capture: { key: name, expiry: `${name}-expiry` } };
  await shop.apply(catalog);
  await shop.grant("mint");
  const { stdout, stderr } = await shop.sp(["op", "mint"]);
  expect(stderr).toMatch(new RegExp(`outcome_unknown.*"expiry".*captured as ${name}`, "s"));
  expect(stdout + stderr).not.toMatch(/abc123|mint_90/);
  expect(await shop.operator.call("listSecrets")).toContainEqual(
    expect.objectContaining({ name, set_at: expect.any(String) }),
  );
});
