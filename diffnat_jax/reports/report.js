// The sample table and the blind vote. Names reach the page only as text nodes.
const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
const storageKey = `diffnat-votes-${study.id}`;

// One entry for each trial: {best: a run's index or null, ratings: by run, null where not given}.
let votes = [];
try {
  votes = JSON.parse(localStorage.getItem(storageKey)) ?? [];
} catch {
  // Without storage, votes last until the page is closed.
}

function setVotes(next) {
  votes = next;
  try {
    localStorage.setItem(storageKey, JSON.stringify(votes));
  } catch {
    // As above.
  }
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const picture = (src) => element("img", { src, alt: "" });
const row = (head, cells) =>
  element("tr", {}, element("th", {}, head), ...cells.map((cell) => element("td", {}, cell)));

function shuffledRuns() {
  const keyed = study.names.map((_, run) => [Math.random(), run]);
  return keyed.sort((a, b) => a[0] - b[0]).map(([, run]) => run);
}

function show(view) {
  byId("start").hidden = view === "trial" || votes.length >= study.trials;
  byId("start").textContent = votes.length ? "Continue voting" : "Start voting";
  byId("trial").hidden = view !== "trial";
  byId("result").hidden = view !== "result";
  byId("reveal").open = view !== "trial";
}

function showTrial() {
  const trial = votes.length;
  if (trial >= study.trials) return showResult();
  show("trial");
  const task = study.truth ? "Rate each image's likeness to the reference, then pick" : "Pick";
  byId("question").textContent = `${trial + 1} of ${study.trials}. ${task} the best image.`;
  byId("undo").disabled = trial === 0;

  const ratings = study.names.map(() => null);
  const vote = (best) => {
    setVotes([...votes, { best, ratings }]);
    showTrial();
  };
  const option = (run) => {
    const button = element("button", { onclick: () => vote(run) }, "Best");
    const figure = element("figure", {}, picture(study.pictures[run][trial]), button);
    if (study.truth) {
      const scale = Array.from({ length: 11 }, (_, value) => new Option(value, value));
      const select = element("select", {}, new Option("Likeness, 0 to 10", ""), ...scale);
      select.onchange = () => (ratings[run] = select.value === "" ? null : Number(select.value));
      button.before(select);
    }
    return figure;
  };
  const reference = study.truth ? [element("figure", {}, picture(study.truth[trial]), "Reference")] : [];
  byId("options").replaceChildren(...reference, ...shuffledRuns().map(option));
  byId("none").onclick = () => vote(null);
}

function showResult() {
  show("result");
  const share = (best) => {
    const count = votes.filter((vote) => vote.best === best).length;
    return `${count} of ${votes.length} (${Math.round((100 * count) / (votes.length || 1))}%)`;
  };
  const likeness = (run) => {
    const given = votes.map((vote) => vote.ratings[run]).filter((rating) => rating !== null);
    return given.length ? `likeness ${(given.reduce((a, b) => a + b) / given.length).toFixed(1)}` : "";
  };
  byId("tally").replaceChildren(
    ...study.names.map((name, run) => row(name, [share(run), likeness(run)])),
    row("None is satisfactory", [share(null), ""]),
  );
}

// A spreadsheet would run a cell that starts like a formula.
const csvText = (text) => `"${text.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;

function saveCsv() {
  const lines = votes.flatMap((vote, trial) =>
    study.names.map((name, run) =>
      [trial, csvText(name), Number(vote.best === run), vote.ratings[run] ?? ""].join(","),
    ),
  );
  // The byte-order mark makes Excel read UTF-8.
  const text = "\ufeff" + ["image,run,best,likeness", ...lines, ""].join("\r\n");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "votes.csv" }).click();
}

const strip = (name, urls) => row(name, urls.slice(0, study.sideBySide).map(picture));
byId("samples").append(
  ...study.names.map((name, run) => strip(name, study.pictures[run])),
  ...(study.truth ? [strip("Reference", study.truth)] : []),
);
byId("start").onclick = showTrial;
byId("finish").onclick = showResult;
byId("save").onclick = saveCsv;
byId("undo").onclick = () => {
  setVotes(votes.slice(0, -1));
  showTrial();
};
byId("clear").onclick = () => {
  if (!confirm("Delete all votes?")) return;
  setVotes([]);
  show("start");
};
if (votes.length) showResult();
