/** The HTML names of U+00A0 to U+00FF, in order. */
const LATIN_1_NAMES = `nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg macr
  deg plusmn sup2 sup3 acute micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest
  Agrave Aacute Acirc Atilde Auml Aring AElig Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml
  ETH Ntilde Ograve Oacute Ocirc Otilde Ouml times Oslash Ugrave Uacute Ucirc Uuml Yacute THORN szlig
  agrave aacute acirc atilde auml aring aelig ccedil egrave eacute ecirc euml igrave iacute icirc iuml
  eth ntilde ograve oacute ocirc otilde ouml divide oslash ugrave uacute ucirc uuml yacute thorn yuml`;

/** ASCII punctuation and the letters and symbols of Windows-1252, each followed by its HTML name. */
const OTHER_NAMES = `&amp <lt >gt "quot 'apos !excl #num $dollar %percnt (lpar )rpar *ast +plus ,comma .period /sol
  :colon ;semi =equals ?quest @commat [lbrack [lsqb \\bsol ]rbrack ]rsqb ^Hat _lowbar \`grave {lbrace {lcub |vert
  |verbar }rbrace }rcub €euro ŒOElig œoelig ŠScaron šscaron ŸYuml ‘lsquo ’rsquo “ldquo ”rdquo –ndash —mdash …hellip`;

export const MAX_ENTITY_NAME_LENGTH = 6;

/** Maps the name of an HTML character reference to its code point. */
export const ENTITY_CODE_POINTS: ReadonlyMap<string, number> = new Map([
  ...LATIN_1_NAMES.split(/\s+/).map((name, index) => [name, 0xa0 + index] as const),
  ...OTHER_NAMES.split(/\s+/).map((entry) => [entry.slice(1), entry.charCodeAt(0)] as const),
]);
