/** Completes a login at `oidc-provider` as a user would: follows redirects, and submits each form. */
export async function completeLogin(start, userCode = "") {
  const cookies = new Map();
  let [url, body] = [start, undefined];
  for (;;) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const page = await response.text();
    const location = response.headers.get("location");
    const next = location ?? /<form[^>]* action="([^"]+)"/.exec(page)?.[1];
    if (!next) return;
    const hidden = [...page.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)].map((match) => match.slice(1));
    const fields = { login: "user", password: "any", user_code: userCode, ...Object.fromEntries(hidden) };
    [url, body] = [new URL(next, url), location ? undefined : new URLSearchParams(fields)];
  }
}
