// A client in another language: cumprod and its gradient, as raw float32, from Node 18 or later.
//   OPWIRE_URL=http://127.0.0.1:8000 node examples/frame_client.mjs

const url = process.env.OPWIRE_URL ?? "http://127.0.0.1:8000";
const key = process.env.OPWIRE_API_KEY;

async function post(path, document, data) {
  const json = new TextEncoder().encode(JSON.stringify(document));
  const length = new DataView(new ArrayBuffer(8));
  length.setBigUint64(0, BigInt(json.length), true);

  const response = await fetch(url + path, {
    method: "POST",
    headers: {
      "Content-Type": "application/vnd.opwire.frame",
      ...(key && { Authorization: `Bearer ${key}` }),
    },
    body: new Blob([length, json, data]),
  });
  if (!response.ok) throw new Error((await response.json()).detail);

  const body = await response.arrayBuffer();
  const start = 8 + Number(new DataView(body).getBigUint64(0, true));
  const reply = JSON.parse(new TextDecoder().decode(body.slice(8, start)));
  // The data is aligned, so each tensor can be viewed where it lies.
  const view = ({ shape, offset }) =>
    new Float32Array(body, start + offset, shape.reduce((a, b) => a * b, 1));
  return { reply, view };
}

const x = new Float32Array([3, 0, 5, 2]);
const { reply, view } = await post(
  "/v1/ops/cumprod/backward",
  { x: { dtype: "float32", shape: [x.length], offset: 0 }, dim: 0, return_out: true },
  x,
);
console.log(JSON.stringify({ out: [...view(reply.out)], gradient: [...view(reply.grads.x)] }));
