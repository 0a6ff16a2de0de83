// Command baselines runs one of the two Go servers that Throng is compared with: a hot page, or read states.
package main

import (
	"flag"
	"log"
	"net/http"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:0", "the address to serve on")
	pageFile := flag.String("page", "", "serve the page in this file")
	userCount := flag.Uint64("users", 0, "keep the read states of this many users")
	channelCount := flag.Uint64("channels", 0, "the number of channels per user")
	flag.Parse()

	routes := http.NewServeMux()
	if *pageFile != "" {
		page, err := readPage(*pageFile)
		if err != nil {
			log.Fatal(err)
		}
		routes.HandleFunc("GET /marshalled", page.serveMarshalled)
		routes.HandleFunc("GET /encoded", page.serveEncoded)
	} else {
		routes.HandleFunc("POST /v1/users/{user}/channels/{channel}/ack", newFullCache(*userCount, *channelCount).serveAck)
	}
	log.Fatal(http.ListenAndServe(*listen, routes))
}
