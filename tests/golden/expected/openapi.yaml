# SPDX-License-Identifier: MIT
openapi: 3.0.3
info:
  title: NDPipe
  version: "1"
  description: |
    The API of the agent, ndpiped. Later releases may add routes, parameters and fields of replies,
    but keep the existing ones. An unknown parameter is refused.

    A cluster's tuner answers for all of its stores. Any other agent answers for its own catalog.
servers:
  - url: ../..
security:
  - token: []

paths:
  /api/v1/label:
    post:
      operationId: label
      x-scopes: [label]
      summary: Label a photo that is sent along
      description: It goes ahead of the libraries' photos, and nothing of it is stored.
      parameters:
        - $ref: "#/components/parameters/head"
        - $ref: "#/components/parameters/top"
      requestBody:
        required: true
        description: The photo's file, of up to 128 MiB. Its type is found from its bytes.
        content:
          application/octet-stream:
            schema: { type: string, format: binary }
      responses:
        "200":
          description: Its labels from each serving head, best first.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Picture" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/Wrong" }
        "422": { $ref: "#/components/responses/Undecodable" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/vision/labels:
    post:
      operationId: visionLabels
      x-scopes: [label]
      summary: Label a photo for PhotoPrism
      description: |
        The images count as crops of one photo: each name has its best score in any of them. The
        agent fetches no URL. Other fields of the request are passed over.
      parameters:
        - $ref: "#/components/parameters/head"
        - $ref: "#/components/parameters/top"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [images]
              properties:
                id: { type: string, description: Repeated in the reply. }
                images:
                  type: array
                  minItems: 1
                  maxItems: 16
                  items:
                    type: string
                    pattern: "^[Dd][Aa][Tt][Aa]:[^,]*;[Bb][Aa][Ss][Ee]64,"
            example:
              id: first
              images:
                - data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC
      responses:
        "200":
          description: The labels that score 0.1 or more, best first. There may be none.
          content:
            application/json:
              schema:
                type: object
                required: [id, code, model, result]
                properties:
                  id: { type: string }
                  code: { type: integer, enum: [200] }
                  model:
                    type: object
                    required: [type, name]
                    properties:
                      type: { type: string, enum: [labels] }
                      name: { type: string }
                  result:
                    type: object
                    required: [labels]
                    properties:
                      labels:
                        type: array
                        items:
                          type: object
                          required: [name, source, confidence, categories]
                          properties:
                            name: { type: string }
                            source: { type: string, enum: [image] }
                            confidence: { type: number, minimum: 0, maximum: 1 }
                            categories:
                              type: array
                              description: What it is a kind of, nearest first, such as `mammal` and `animal`. From the vocabulary, or for an ImageNet class from WordNet.
                              items: { type: string }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "422": { $ref: "#/components/responses/Undecodable" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/search:
    get:
      operationId: search
      x-scopes: [view]
      summary: Photos that match some words, photos like another, or else the newest
      parameters:
        - name: label
          in: query
          description: |
            Any words, in any language that the model knows, in up to 1,024 bytes of UTF-8. They
            match a label's name, synonyms and parents in any letter case. An image-text model also
            compares them with each photo, unless they name a label of a trained head; `match` is
            the higher score. Words that are blank, or that such a model cannot read because they
            are too many or not UTF-8, get 400. Not with `like`.
          schema: { type: string, minLength: 1, maxLength: 1024 }
        - name: labels_only
          in: query
          description: With 1, `label` matches only the labels that photos have.
          schema: { type: integer, minimum: 0, maximum: 1, default: 0 }
        - name: like
          in: query
          description: The id of a photo.
          schema: { $ref: "#/components/schemas/Id" }
        - $ref: "#/components/parameters/host"
        - name: approximate
          in: query
          description: With 1, `like` is quicker from 50,000 photos up, and can miss a photo.
          schema: { type: integer, minimum: 0, maximum: 1, default: 0 }
        - name: min_score
          in: query
          description: By default 0.4 for a comparison with the words, 0.1 for a label, and none for `like`.
          schema: { type: number, minimum: -1, maximum: 1 }
        - $ref: "#/components/parameters/head"
        - $ref: "#/components/parameters/top"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "429": { $ref: "#/components/responses/Busy" }
        "500": { $ref: "#/components/responses/Damaged" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/suggest:
    get:
      operationId: suggest
      x-scopes: [view]
      summary: The photos that a head would learn the most from, or its likeliest wrong labels
      description: At most 500 in all. A photo's `match` is the head's doubt.
      parameters:
        - name: wrong
          in: query
          description: |
            With 1, a row for each of the head's taught labels instead, up to 10,000, with the
            likeliest mistakes first. `match` is the chance that the row's `label` is wrong.
          schema: { type: integer, minimum: 0, maximum: 1, default: 0 }
        - name: head
          in: query
          schema: { $ref: "#/components/schemas/OwnHead" }
        - $ref: "#/components/parameters/top"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/labels:
    get:
      operationId: labels
      x-scopes: [view]
      summary: The labels that photos have, and how many have each
      description: |
        A photo counts under its taught labels, or else under its predicted ones. In a large catalog
        that is changing, the counts may be some seconds old.
      responses:
        "200":
          description: In no particular order.
          content:
            application/json:
              schema:
                type: object
                required: [labels, min_score, missing]
                properties:
                  labels:
                    type: array
                    items:
                      type: object
                      required: [head, name, photos, taught]
                      properties:
                        head: { type: string }
                        name: { type: string }
                        photos: { type: integer }
                        taught: { type: integer, description: Among those photos. }
                  min_score: { type: number, description: A predicted label counts from this score up. }
                  missing: { $ref: "#/components/schemas/Missing" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/photos/{id}:
    get:
      operationId: photo
      x-scopes: [view]
      summary: One photo's row
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/top"
      responses:
        "200":
          description: As `ndpipe export` prints it.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Photo" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/photos/{id}/thumbnail:
    get:
      operationId: thumbnail
      x-scopes: [view]
      summary: A small copy of a photo, made by the store that holds it
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/host"
        - name: size
          in: query
          description: The pixels on its longer side, even if the photo has fewer.
          schema: { type: integer, minimum: 32, maximum: 2048, default: 384 }
        - name: sha256
          in: query
          description: The photo must have it, and the reply may then be cached.
          schema: { $ref: "#/components/schemas/Digest" }
      responses:
        "200":
          description: Upright, in sRGB, with no metadata.
          content:
            image/jpeg:
              schema: { type: string, format: binary }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "422": { $ref: "#/components/responses/Undecodable" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/photos/{id}/copy:
    get:
      operationId: copy
      x-scopes: [view]
      summary: A photo's compact copy, as it is stored
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/host"
        - name: sha256
          in: query
          description: The photo must have it, and the reply may then be cached.
          schema: { $ref: "#/components/schemas/Digest" }
      responses:
        "200":
          description: Of the newest design that has any.
          content:
            image/jpeg:
              schema: { type: string, format: binary }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/model:
    get:
      operationId: model
      x-scopes: [view, originals]
      summary: This agent's model, as a client needs to know it to run the rest
      responses:
        "200":
          description: Its preprocessing and its backbone's blocks.
          content:
            application/json:
              schema:
                type: object
                required: [model, key, precision, reads_copies, preprocess, cache_bytes, blocks]
                properties:
                  model: { type: string }
                  key: { $ref: "#/components/schemas/Digest" }
                  precision: { type: string }
                  reads_copies: { type: boolean }
                  preprocess:
                    type: object
                    required: [input, resize, fit, interpolation, centre_to_even, mean, deviation]
                    properties:
                      input: { $ref: "#/components/schemas/Shape" }
                      resize: { $ref: "#/components/schemas/Shape" }
                      fit: { type: string, enum: [crop, pad, squash] }
                      interpolation: { type: string }
                      centre_to_even: { type: boolean, description: A crop's offset is rounded to even. }
                      mean: { type: array, items: { type: number } }
                      deviation: { type: array, items: { type: number } }
                  cache_bytes: { type: integer, description: What a new cache of activations may take. }
                  blocks:
                    type: array
                    items:
                      type: object
                      required: [name, shape, operations, cached]
                      properties:
                        name: { type: string }
                        shape: { $ref: "#/components/schemas/Shape" }
                        operations: { type: integer }
                        cached: { type: integer, description: About how many photos' outputs it has. }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/model/tensors:
    get:
      operationId: tensors
      x-scopes: [view, originals]
      summary: The SHA-256 of each of that model's tensors, in little-endian fp32
      parameters:
        - $ref: "#/components/parameters/key"
      responses:
        "200":
          description: By block. Tensors that were computed on loading are left out.
          content:
            application/json:
              schema:
                type: object
                required: [blocks]
                properties:
                  blocks:
                    type: array
                    items:
                      type: object
                      required: [name, tensors]
                      properties:
                        name: { type: string }
                        tensors:
                          type: array
                          items:
                            type: object
                            required: [name, sha256]
                            properties:
                              name: { type: string }
                              sha256: { $ref: "#/components/schemas/Digest" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "409": { $ref: "#/components/responses/OtherModel" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/examples:
    get:
      operationId: examples
      x-scopes: [view, originals]
      summary: The photos in this agent's own libraries, by id
      parameters:
        - name: head
          in: query
          description: Only those that were taught to this head, with their labels.
          schema: { type: string, pattern: "^[A-Za-z0-9._-]{1,63}$" }
        - name: cursor
          in: query
          description: The last page's `next`.
          schema: { type: integer, format: int64, minimum: 0, default: 0 }
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page, which may be short or empty though more follow.
          content:
            application/json:
              schema:
                type: object
                required: [examples, next]
                properties:
                  next: { type: integer, nullable: true }
                  examples:
                    type: array
                    items:
                      type: object
                      required: [id, sha256, size, labels, path]
                      properties:
                        id: { $ref: "#/components/schemas/Id" }
                        sha256: { $ref: "#/components/schemas/Digest" }
                        size: { type: integer }
                        labels: { type: array, items: { type: string } }
                        path: { type: string }
                        path_base64: { type: string }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/batch:
    get:
      operationId: batch
      x-scopes: [view, originals]
      summary: Some of those photos, or what the model makes of them
      parameters:
        - name: ids
          in: query
          required: true
          schema: { type: string, pattern: "^[0-9]+(,[0-9]+){0,255}$", example: "1,2" }
        - name: form
          in: query
          description: The files, which need the scope `originals`; the model's input in rows of RGB bytes, before any padding; or fp16.
          schema: { type: string, enum: [originals, pixels, activations], default: originals }
        - name: after
          in: query
          description: The block or stage that activations come after. The last gives the stored features.
          schema: { type: string, minLength: 1, maxLength: 64 }
        - name: afresh
          in: query
          description: 1 neither reads nor fills the cache, as for timing.
          schema: { type: integer, minimum: 0, maximum: 1, default: 0 }
        - $ref: "#/components/parameters/key"
      responses:
        "200":
          description: |
            The length of a header in 64 little-endian bits, that header in JSON, and the items' bytes
            end to end. The header has `seconds`, `computed` and `items`. An item has `id`, and either
            `error` or `sha256`, `size` and any `shape`. Once the items pass 16 MiB, the rest are left out.
          content:
            application/octet-stream:
              schema: { type: string, format: binary }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "409": { $ref: "#/components/responses/OtherModel" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/teach:
    post:
      operationId: teach
      x-scopes: [teach]
      summary: Teach some photos one label
      description: |
        Each store takes its photos in one transaction, which is on disk before the reply. The reply's
        `photos` is empty unless the token also has the scope `view`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              anyOf:
                - required: [label, photos]
                - required: [kind]
              properties:
                label: { $ref: "#/components/schemas/Label" }
                photos:
                  type: array
                  minItems: 1
                  maxItems: 1000
                  items:
                    type: object
                    description: Other fields are passed over, so a row from a search will do.
                    required: [id]
                    properties:
                      id: { $ref: "#/components/schemas/Id" }
                      host: { type: string }
                      sha256: { $ref: "#/components/schemas/Digest" }
                head: { $ref: "#/components/schemas/OwnHead" }
                kind:
                  type: string
                  enum: [tags, classes]
                  description: Choose the head's kind; a new head has tags. Alone, it needs no label or photos.
                replace: { type: boolean, description: Drop the photos' other labels in this head. }
                negative: { type: boolean, description: The photos do not show it. }
                remove: { type: boolean, description: Take it back. Not with the two before. }
            example: { label: our dog, photos: [{ id: 1 }, { id: 2 }] }
      responses:
        "200":
          description: What was done. A photo that is refused does not stop the others.
          content:
            application/json:
              schema:
                type: object
                required: [taught, removed, unchanged, refused, photos, refusals, batch, missing]
                properties:
                  taught: { type: integer }
                  removed: { type: integer }
                  unchanged: { type: integer }
                  refused: { type: integer }
                  batch: { $ref: "#/components/schemas/Batch" }
                  photos:
                    type: array
                    description: Their rows, as they are now.
                    items: { $ref: "#/components/schemas/Photo" }
                  refusals:
                    type: array
                    items:
                      type: object
                      required: [id, error]
                      properties:
                        id: { type: integer }
                        host: { type: string }
                        error: { type: string }
                  missing: { $ref: "#/components/schemas/Missing" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/teach/history:
    get:
      operationId: teachHistory
      x-scopes: [teach]
      summary: The batches of teaching, newest first
      description: A batch is one request or command that changed taught labels or a head's kind.
      parameters:
        - $ref: "#/components/parameters/head"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
      responses:
        "200":
          description: A page of them. The history keeps at most 1,000.
          content:
            application/json:
              schema:
                type: object
                required: [batches, missing]
                properties:
                  batches:
                    type: array
                    items:
                      type: object
                      required: [batch, time, by, command, undoes, undone, taught, removed, heads, labels]
                      properties:
                        batch: { type: integer }
                        time: { type: string, format: date-time }
                        by: { type: string, nullable: true, example: token phone }
                        command: { type: string, example: labels rename }
                        undoes: { type: integer, nullable: true, description: The batch that it took back. }
                        undone: { type: boolean }
                        taught: { type: integer }
                        removed: { type: integer }
                        heads: { type: array, maxItems: 5, items: { type: string } }
                        labels: { type: array, maxItems: 5, items: { type: string } }
                  missing: { $ref: "#/components/schemas/Missing" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/teach/undo:
    post:
      operationId: undo
      x-scopes: [teach]
      summary: Take back a batch, and restore the labels that it replaced
      description: Later changes stay. With no `batch` it takes the latest that is in force and is no undoing.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                batch: { type: integer, format: int64, minimum: 1 }
                head: { type: string, pattern: "^[A-Za-z0-9._-]{1,63}$", description: Only a batch that changed this head. }
            example: { batch: 7 }
      responses:
        "200": { $ref: "#/components/responses/Edited" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NothingToEdit" }
        "409": { $ref: "#/components/responses/Conflict" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/labels/rename:
    post:
      operationId: renameLabel
      x-scopes: [teach]
      summary: Give a taught label another name
      description: Predictions follow at the next training.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [label, to]
              properties:
                label: { $ref: "#/components/schemas/Label" }
                to: { $ref: "#/components/schemas/Label" }
                head: { $ref: "#/components/schemas/OwnHead" }
            example: { label: kitty, to: cat }
      responses:
        "200": { $ref: "#/components/responses/Edited" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NothingToEdit" }
        "409": { $ref: "#/components/responses/Conflict" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/labels/merge:
    post:
      operationId: mergeLabels
      x-scopes: [teach]
      summary: Make several taught labels one
      description: Predictions follow at the next training.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [labels, into]
              properties:
                labels: { $ref: "#/components/schemas/Labels" }
                into: { $ref: "#/components/schemas/Label" }
                head: { $ref: "#/components/schemas/OwnHead" }
            example: { labels: [kitten, tomcat], into: cat }
      responses:
        "200": { $ref: "#/components/responses/Edited" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NothingToEdit" }
        "409": { $ref: "#/components/responses/Conflict" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/labels/remove:
    post:
      operationId: removeLabels
      x-scopes: [teach]
      summary: Take taught labels off every photo
      description: Predictions follow at the next training.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [labels]
              properties:
                labels: { $ref: "#/components/schemas/Labels" }
                head: { $ref: "#/components/schemas/OwnHead" }
            example: { labels: [blurry] }
      responses:
        "200": { $ref: "#/components/responses/Edited" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NothingToEdit" }
        "409": { $ref: "#/components/responses/Conflict" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/model/remove:
    post:
      operationId: removeHead
      x-scopes: [admin]
      summary: Remove a head, with its versions and its taught labels
      description: Undoing the batch brings back the labels. A member of a cluster refuses it.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [head]
              properties:
                head: { $ref: "#/components/schemas/OwnHead" }
            example: { head: trial }
      responses:
        "200": { $ref: "#/components/responses/Edited" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NothingToEdit" }
        "409": { $ref: "#/components/responses/Conflict" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/train:
    post:
      operationId: train
      x-scopes: [teach]
      summary: Train a new version of a head, and relabel
      description: The reply comes when both are done. The training goes on if the client leaves.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                head: { $ref: "#/components/schemas/OwnHead" }
                method:
                  type: string
                  enum: [features, statistics, gradients, central]
                  description: In a cluster, the planner's choice by default.
                seed: { type: integer, format: int64, minimum: 0 }
                publish: { type: boolean, default: true }
                force: { type: boolean, description: Publish it even if it is worse than the serving one. }
      responses:
        "200":
          description: The new version.
          content:
            application/json:
              schema:
                type: object
                required: [head, version, published, objection, method, examples, accuracy, classes, missing]
                properties:
                  head: { type: string }
                  version: { type: integer }
                  published: { type: boolean }
                  objection: { type: string, nullable: true, description: Why it was held back. }
                  method: { type: string }
                  activation: { type: string, enum: [softmax, sigmoid] }
                  examples: { type: integer }
                  held_out: { type: integer }
                  accuracy: { $ref: "#/components/schemas/Share" }
                  mean_recall: { $ref: "#/components/schemas/Share" }
                  kind: { type: string, enum: [tags, classes] }
                  accuracy_low: { $ref: "#/components/schemas/Share" }
                  accuracy_high: { $ref: "#/components/schemas/Share" }
                  classes:
                    type: array
                    items:
                      type: object
                      properties:
                        name: { type: string }
                        photos: { type: integer }
                        accuracy: { $ref: "#/components/schemas/Share" }
                        coverage: { $ref: "#/components/schemas/Share" }
                  confusions:
                    type: array
                    items:
                      type: object
                      properties:
                        name: { type: string }
                        taken_for: { type: string }
                        photos: { type: integer }
                  missing: { $ref: "#/components/schemas/Missing" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "409":
          description: A training is running, there is too little to learn from, or the agent is only a store.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Error" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/versions:
    get:
      operationId: versions
      x-scopes: [view]
      summary: The versions of the heads
      parameters:
        - $ref: "#/components/parameters/head"
      responses:
        "200":
          description: As `ndpipe model history` prints them.
          content:
            application/json:
              schema:
                type: object
                required: [versions]
                properties:
                  versions:
                    type: array
                    items:
                      type: object
                      required: [head, version, serving, published, trained, examples, accuracy]
                      properties:
                        head: { type: string }
                        version: { type: integer }
                        serving: { type: boolean }
                        published: { type: boolean }
                        trained: { type: string, format: date-time }
                        method: { type: string }
                        seed: { type: integer }
                        classes: { type: integer }
                        examples: { type: integer }
                        accuracy: { $ref: "#/components/schemas/Share" }
                        mean_recall: { $ref: "#/components/schemas/Share" }
                        note: { type: string }
                        split: { type: string, description: "The first block that was trained, or head" }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/status:
    get:
      operationId: status
      x-scopes: [view]
      summary: The catalog, the agent and the cluster at a glance
      description: In a large catalog that is changing, the counts may be some seconds old.
      responses:
        "200":
          description: The fields of `ndpipe status`, and the last three.
          content:
            application/json:
              schema:
                type: object
                required: [photos, taught, heads, agent, release, role, training]
                properties:
                  photos: { type: integer }
                  taught: { type: integer }
                  heads: { type: array, items: { type: object } }
                  agent: { type: object }
                  nodes: { type: array, items: { type: object }, description: From a tuner. }
                  release: { type: string }
                  role: { type: string, nullable: true, description: In its cluster. }
                  training: { type: boolean, description: Whether a request to train is running. }
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/openapi.yaml:
    get:
      operationId: openapi
      x-scopes: [metrics, label, view, teach, originals]
      summary: This description
      responses:
        "200":
          description: In OpenAPI 3.0.
          content:
            application/yaml: {}
        "400": { $ref: "#/components/responses/Wrong" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }

  /metrics:
    get:
      operationId: metrics
      x-scopes: [metrics]
      summary: This agent's metrics
      responses:
        "200":
          description: In Prometheus's text format.
          content:
            text/plain:
              schema: { type: string }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/Busy" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /healthz:
    get:
      operationId: health
      summary: Whether the agent is working
      security: []
      responses:
        "200":
          description: It says `ok`.
          content:
            text/plain:
              schema: { type: string }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503":
          description: It says `starting`, or `failing` while it cannot reach its catalog or label its libraries.
          content:
            text/plain:
              schema: { type: string }

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: |
        `ndpipe token add NAME --scope SCOPE[,SCOPE]` makes one. An operation needs any one of its
        `x-scopes`, or `admin`, which is the scope of the agent's file `http-token`. Give each program
        the least that it needs: Prometheus `metrics`; PhotoPrism `label`; the Python package `view`,
        or `originals` if it is to download the files; a person who reviews labels `view,teach`.

  parameters:
    id:
      name: id
      in: path
      required: true
      schema: { $ref: "#/components/schemas/Id" }
    host:
      name: host
      in: query
      description: The store that holds the photo, as its row says. Needed where there are several.
      schema: { type: string, minLength: 1, maxLength: 63 }
    head:
      name: head
      in: query
      description: Only this head; `base` is the model's own classifier.
      schema: { type: string, pattern: "^[A-Za-z0-9._-]{1,63}$" }
    top:
      name: top
      in: query
      description: The most predicted labels from each head.
      schema: { type: integer, minimum: 1, maximum: 10, default: 5 }
    key:
      name: key
      in: query
      description: The agent's model must still have this one.
      schema: { $ref: "#/components/schemas/Digest" }
    limit:
      name: limit
      in: query
      schema: { type: integer, minimum: 1, maximum: 1000, default: 50 }
    offset:
      name: offset
      in: query
      description: Photos to pass over. A list ends after 10,000; `ndpipe search` has no such limit.
      schema: { type: integer, minimum: 0, maximum: 9999, default: 0 }

  schemas:
    Id: { type: integer, format: int64, minimum: 1, example: 1 }
    Digest: { type: string, pattern: "^[0-9a-fA-F]{64}$" }
    Shape: { type: array, items: { type: integer }, description: "Height, width and any channels; tokens and channels; or features." }
    Share: { type: number, nullable: true, minimum: 0, maximum: 1, description: On held-out examples; null for none. }
    OwnHead: { type: string, pattern: "^[A-Za-z0-9._-]{1,63}$", default: custom, description: Any but `base`. }
    Label: { type: string, minLength: 1, description: Up to 1024 bytes with no control characters. }
    Labels: { type: array, minItems: 1, maxItems: 1000, items: { $ref: "#/components/schemas/Label" } }
    Batch: { type: integer, nullable: true, description: The number by which this is undone; null if nothing changed. }
    Picture:
      type: object
      required: [sha256, width, height, labels]
      properties:
        sha256: { $ref: "#/components/schemas/Digest" }
        width: { type: integer }
        height: { type: integer }
        model: { type: string }
        labels:
          type: array
          items:
            type: object
            required: [head, version, index, name, score, source]
            properties:
              head: { type: string }
              version: { type: integer }
              index: { type: integer, nullable: true }
              name: { type: string }
              score: { type: number }
              source: { type: string, enum: [predicted, taught] }
        taken: { type: string, description: "From EXIF, in ISO 8601." }
        warning: { type: string }
    Photo:
      allOf:
        - $ref: "#/components/schemas/Picture"
        - type: object
          required: [id, path]
          properties:
            id: { $ref: "#/components/schemas/Id" }
            path: { type: string }
            path_base64: { type: string, description: The exact bytes of a path that is not UTF-8. }
            host: { type: string, description: From a tuner. Each store has its own ids. }
            match: { type: number, description: A search's score. }
            label: { type: string, description: With `wrong`. The taught label that is in doubt. }
            negative: { type: boolean, description: With `wrong`. The photo was said to lack it. }
            suggested:
              type: string
              nullable: true
              description: With `wrong`. A label that the other examples make likelier.
    Missing:
      type: array
      description: The stores that the result lacks.
      items:
        type: object
        required: [name, reason]
        properties:
          name: { type: string }
          reason: { type: string }
    Error:
      type: object
      required: [code, error]
      properties:
        code: { type: integer, description: The reply's status. }
        error: { type: string, description: For people. }
        id: { type: string, description: Of PhotoPrism's request. }

  responses:
    Listing:
      description: A page of photos, best first.
      content:
        application/json:
          schema:
            type: object
            required: [photos, more, hints, missing]
            properties:
              photos: { type: array, items: { $ref: "#/components/schemas/Photo" } }
              more: { type: boolean }
              hints:
                type: array
                description: Known words that are close to a label which is not.
                items: { type: string }
              notice:
                type: string
                description: |
                  For the user, if only labels could be searched: the model reads no text and no
                  label matches, or some stores have another model. It names the remedy.
              missing: { $ref: "#/components/schemas/Missing" }
    Edited:
      description: What was done.
      content:
        application/json:
          schema:
            type: object
            required: [batch, taught, removed, missing]
            properties:
              batch: { $ref: "#/components/schemas/Batch" }
              taught: { type: integer }
              removed: { type: integer }
              undoes: { type: integer, description: From undoing. The batch that was taken back. }
              kept: { type: integer, description: From undoing. The changes that later ones had overtaken. }
              versions: { type: integer, description: From removing a head. }
              missing: { $ref: "#/components/schemas/Missing" }
    Wrong:
      description: The request is wrong.
      content: &error
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    NoToken: { description: The token is missing or wrong., content: *error }
    Forbidden: { description: "The token lacks the scope, or the request comes from another site's page.", content: *error }
    Absent: { description: "There is no such photo, store or head.", content: *error }
    NothingToEdit: { description: "There is no such batch, head or taught label.", content: *error }
    Conflict: { description: "The batch is undone, the new name is taken, or a cluster stands in the way.", content: *error }
    OtherModel: { description: The agent has another model by now., content: *error }
    TooLarge: { description: The body is too large., content: *error }
    Undecodable: { description: The photo cannot be decoded., content: *error }
    Damaged: { description: The model's files or the catalog are damaged., content: *error }
    Busy: { description: Too many such requests are waiting. Try again., content: *error }
    Unavailable: { description: "The agent is starting, stopping or short of room, a store is away, or the answer is overdue.", content: *error }
