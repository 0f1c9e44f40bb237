import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { encode } from "uqr";
import { callMethod } from "./api.ts";
import { Alert, Empty, Heading, Message, Pending } from "./components.tsx";
import { useLoad, useNow } from "./hooks.ts";
import { NamedPassphraseForm, PasskeyList } from "./passkey-list.tsx";

interface EnrolmentLink {
  name: string;
  url: string;
  expiresAt: number;
}

/** Lists, enrols and removes the phones that may use the remote approval page. */
export function Phones(): JSX.Element {
  const now = useNow();
  const [link, setLink] = useState<EnrolmentLink>();
  // Reloads every second, because an enrolment completes on the phone.
  const loaded = useLoad((signal) => callMethod("phones", {}, signal), "", String(Math.floor(now / 1000)));
  const { phones = [], origin, servedOrigin } = loaded.value ?? {};
  if (link && phones.some(({ name }) => name === link.name)) setLink(undefined);
  const createLink = async (name: string, passphrase: string): Promise<void> =>
    setLink({ name, ...(await callMethod("createEnrolmentLink", { name, passphrase })) });
  return (
    <section class="narrow" aria-label="Phones">
      <Heading title="Phones" />
      <Pending loadState={loaded}>Reading the vault…</Pending>
      <PasskeyList passkeys={phones} remove={(id) => callMethod("removePhone", { id })} />
      {loaded.value && !servedOrigin && (
        <Empty title="Remote approval is off">
          {`To approve from a phone, run \`sp console --origin ${origin ?? "https://NAME"}\` behind Tailscale Serve or Caddy.`}
        </Empty>
      )}
      {servedOrigin && (
        <div class="panel padded">
          <h3>Enrol a phone</h3>
          <p class="muted">
            <Message>{`It can approve, deny, revoke and lock at ${servedOrigin}, and the log names it.`}</Message>
          </p>
          {link && link.expiresAt > now ? (
            <EnrolmentCode link={link} now={now} />
          ) : (
            <NamedPassphraseForm
              nameLabel="Phone name"
              label="Passphrase, to enrol it"
              action="Show QR code"
              submit={createLink}
            />
          )}
          {link && link.expiresAt <= now && <Alert failure={{ message: "The QR code has expired.", hint: "" }} />}
        </div>
      )}
    </section>
  );
}

function EnrolmentCode({ link, now }: { link: EnrolmentLink; now: number }): JSX.Element {
  const { size, data } = encode(link.url, { border: 4, ecc: "M" });
  const path = data.flatMap((row, y) => row.map((isDark, x) => (isDark ? `M${x} ${y}h1v1h-1z` : ""))).join("");
  return (
    <>
      <svg role="img" aria-label="QR code" width="256" viewBox={`0 0 ${size} ${size}`} shape-rendering="crispEdges">
        <rect width={size} height={size} fill="#fff" />
        <path d={path} fill="#000" />
      </svg>
      <p>
        Scan it with {link.name}, or open <a href={link.url}>this link</a> there. It works once, and expires in{" "}
        {Math.ceil((link.expiresAt - now) / 60_000)} min. Whoever uses it first can approve requests.
      </p>
    </>
  );
}
