// Loaded before a server that would listen on every interface. It prints the port on standard output.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => process.stdout.write(`port ${this.address().port}\n`));
};
console.log = () => {};
