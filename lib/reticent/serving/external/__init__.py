"""The site's own inference server, such as vLLM or llama.cpp, behind the gate."""
