// The model behind `cardfast serve`.
import {request} from "./elements.js";

export const privacy = "They go to this server and are not stored.";
export const describe = () => request("model");
export const classify = file => request("predict", {method: "POST", body: file});
