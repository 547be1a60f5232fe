import {byId, element} from "./elements.js";

const [button, off, view, snapshot, problem] = ["camera", "off", "view", "snapshot", "camera-problem"].map(byId);

function stop() {
  view.srcObject?.getTracks().forEach(track => track.stop());
  view.srcObject = null;
  view.hidden = off.hidden = true;
  button.textContent = "Use the camera";
}

async function start() {
  button.disabled = true;  // until the browser answers, or a double click would open two streams
  problem.textContent = "";
  try {
    view.srcObject = await navigator.mediaDevices.getUserMedia({video: {facingMode: "environment"}});
    view.srcObject.getTracks().forEach(track => track.addEventListener("ended", stop));
    view.hidden = off.hidden = false;
    button.textContent = "Take a photo";
  } catch {
    problem.textContent = "There is no camera, or no permission to use it. You can still choose photos.";
  }
  button.disabled = false;
  button.focus();
}

function takePhoto(use) {
  const canvas = element("canvas", {width: view.videoWidth, height: view.videoHeight});
  canvas.getContext("2d").drawImage(view, 0, 0);
  canvas.toBlob(photo => photo && use([new File([photo], "camera")]), "image/jpeg", 0.92);
}

/** Make the camera's buttons work. `use` is given a list of the one photo. */
export function setUpCamera(use) {
  off.onclick = stop;
  button.onclick = () => {
    if (!navigator.mediaDevices) snapshot.click();  // over plain HTTP there is only the phone's own camera app
    else if (!view.srcObject) start();
    else if (view.srcObject.active) takePhoto(use);
    else stop();
  };
}
