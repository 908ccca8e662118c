// Keeps the key for this origin alone, and takes the spent link out of the history.

localStorage.setItem("key", document.querySelector("meta[name=key]")?.getAttribute("content") ?? "");
location.replace("/console");
