# As much of the official postgres image as compose.yaml uses, on what stand-in-base has made with Debian's PostgreSQL.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
ENV PGDATA=/var/lib/postgresql/data
STOPSIGNAL SIGINT
CMD set -e; bin=$(echo /usr/lib/postgresql/*/bin); as='setpriv --reuid postgres --regid postgres --clear-groups'; \
    if [ ! -s "$PGDATA/PG_VERSION" ]; then \
        install -d -o postgres -g postgres -m 700 "$PGDATA"; \
        install -o postgres -m 600 "$POSTGRES_PASSWORD_FILE" /tmp/password; \
        $as "$bin/initdb" --pwfile /tmp/password --auth-local trust --auth-host scram-sha-256; \
        rm /tmp/password; \
        echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"; \
    fi; \
    exec $as "$bin/postgres" -c 'listen_addresses=*'
