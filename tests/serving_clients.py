"""Clients of the OpenAI-compatible endpoint, and an identity provider on loopback."""

import base64
import hashlib
import json
import secrets
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import httpx
import jwt
import openai
from cryptography.hazmat.primitives.asymmetric import ec


def client_tls(pki, pem=None):
    context = ssl.create_default_context(cafile=pki / "root.crt")
    if pem:
        context.load_cert_chain(pem)
    return context


def openai_client(address, pki, *, key="unused", pem=None):
    """The official client, with an API key or a token, or with a certificate's file."""
    http = openai.DefaultHttpxClient(verify=client_tls(pki, pem), trust_env=False)
    return openai.OpenAI(base_url=f"https://{address}/v1", api_key=key, http_client=http, max_retries=0)


class Provider:
    """Publishes its keys as OpenID Connect says, and signs tokens. `documents` adds others, by path."""

    def __init__(self, url):
        self.url, self.keys, self.fetches, self.up = url, {}, 0, True
        self.answering, self.codes, self.documents = threading.Event(), {}, {}
        self.answering.set()
        self.add_key("first")

    def add_key(self, name):
        self.keys[name] = ec.generate_private_key(ec.SECP256R1())

    def token(self, kid="first", key=None, algorithm="ES256", **changes):
        claims = {"iss": self.url, "aud": "reticent", "sub": "ada", "exp": time.time() + 600} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else key or self.keys[kid]
        return jwt.encode(claims, key, algorithm, {"kid": kid})

    def authorize(self, url, **claims):
        """Where the browser is sent back to, once the person has signed in."""
        asked, code = dict(httpx.URL(url).params), secrets.token_hex(8)
        self.codes[code] = asked, {"nonce": asked["nonce"]} | claims
        return str(httpx.URL(asked["redirect_uri"], params={"code": code, "state": asked["state"]}))

    def redeem(self, form):
        asked, claims = self.codes.pop(form["code"])
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(
            b"="
        )
        assert (challenge.decode(), form["redirect_uri"]) == (asked["code_challenge"], asked["redirect_uri"])
        return {"id_token": self.token(**claims)}

    def document(self, path):
        if path in self.documents:
            return self.documents[path]
        if path == "/.well-known/openid-configuration":
            endpoints = {
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
            }
            return {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints}
        self.fetches += 1
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        return {"keys": [to_jwk(key.public_key(), True) | {"kid": kid} for kid, key in self.keys.items()]}


@contextmanager
def identity_provider(pem):
    """`pem` holds a key, and a certificate for 127.0.0.1."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            provider.answering.wait(60)
            self.send_response(200 if provider.up else 503)
            self.end_headers()
            self.wfile.write(json.dumps(provider.document(self.path)).encode())

        def do_POST(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(provider.redeem(form)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        provider = Provider(f"https://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield provider
        finally:
            server.shutdown()


def framework_answers(address, pki, key, model, question):
    """What LangChain's and LlamaIndex's clients get, with nothing set but where the endpoint is."""
    import langchain_openai
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.openai_like import OpenAILike

    url, turns = f"https://{address}/v1", [ChatMessage(role="user", content=question)]
    with openai.DefaultHttpxClient(verify=client_tls(pki), trust_env=False) as http:
        where = {"model": model, "api_key": key, "http_client": http}
        chat, text = (
            kind(base_url=url, **where) for kind in (langchain_openai.ChatOpenAI, langchain_openai.OpenAI)
        )
        plain, chatting = (
            OpenAILike(api_base=url, **where),
            OpenAILike(api_base=url, is_chat_model=True, **where),
        )
        first = chat.invoke(question)
        return {
            "langchain chat": first.content,
            "langchain chat stream": "".join(one.content for one in chat.stream(question)),
            "langchain second turn": chat.invoke(
                [("user", "Hello"), first.model_copy(update={"content": "Hi"}), ("user", question)]
            ).content,
            "langchain text": text.invoke(question),
            "langchain text stream": "".join(text.stream(question)),
            "langchain text batch": text.batch([question, question])[1],
            "llamaindex text": plain.complete(question).text,
            "llamaindex text stream": list(plain.stream_complete(question))[-1].text,
            "llamaindex chat": chatting.chat(turns).message.content,
            "llamaindex chat stream": list(chatting.stream_chat(turns))[-1].message.content,
        }
