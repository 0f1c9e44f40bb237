/** Returns `selectedNames`, or all `names` if it is empty. Exits with status 2 if one is not in `names`. */
export function selectNames<Name extends string>(names: Name[], selectedNames: string[]): Name[] {
  const unknownName = selectedNames.find((name) => !names.includes(name as Name));
  if (unknownName === undefined) return selectedNames.length > 0 ? (selectedNames as Name[]) : names;
  console.error(`Unknown name ${unknownName}. The names are: ${names.join(", ")}.`);
  process.exit(2);
}
