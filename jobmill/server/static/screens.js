// What the files in pages/, and the kinds' page/dashboard.js, add to the dashboard. Each gives a
// default export, which may have these hooks, among others that only a kind has:
//
//   sections()   [{path, name, place, count, all, one, ofDrop}]: its addresses and its menu entries
//   attention()  [{tone, title, text, href}]: what needs someone, for the home page
//   news()       cards for the top of the home page
//   sentences()  [[pattern, words]]: the server's messages in the page's own words

// Filled by all.js, which the server writes.
export const screens = [];

export const supplied = (hook) => screens.flatMap((screen) => screen[hook]?.() ?? []).filter(Boolean);
