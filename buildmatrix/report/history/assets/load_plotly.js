// A browser compiles an inline script on the page's own thread, and Plotly is large. Given to it as a file, Plotly is
// compiled on another thread, while the data is read.
"use strict";

const PLOTLY_IS_LOADED = new Promise((resolve, reject) => {
  const file = new Blob([document.getElementById("plotly").textContent], { type: "text/javascript" });
  const script = document.createElement("script");
  document.head.append(Object.assign(script, { src: URL.createObjectURL(file), onload: resolve, onerror: reject }));
});
